#!/bin/sh
# Fine-tunes SmolLM2-135M-Instruct on a JSONL file with the patch on, and explains the run.
# Usage: examples/finetune_smollm2.sh ROWS.jsonl [more flags for swift sft]
# It trains on a patched copy of ms-swift, so the installed one stays as it is.
set -eu
dataset=${1:?usage: $0 ROWS.jsonl [more flags for swift sft]}
shift
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
swift-doctor apply --copy-to "$copy"

device='--torch_dtype bfloat16'
python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
    device='--use_cpu true --torch_dtype float32 --bf16 false --fp16 false'

status=0
PYTHONPATH=$copy${PYTHONPATH:+:$PYTHONPATH} swift sft \
    --model HuggingFaceTB/SmolLM2-135M-Instruct --use_hf true --model_type llama --template chatml \
    --dataset "$dataset" --tuner_type lora --attn_impl sdpa --num_train_epochs 1 \
    --per_device_train_batch_size 4 --gradient_accumulation_steps 1 --logging_steps 1 \
    --output_dir output/smollm2 $device "$@" || status=$?
swift-doctor explain output/smollm2
exit $status
