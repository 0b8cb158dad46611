"""What `demo` says."""

ENGLISH = {
    'demo.not_empty': '{out} is not empty. Choose a new folder.',
    'demo.introduction':
        'Three runs of `swift sft` on a tiny Qwen3, on the CPU. cuDNN is simulated: each new shape costs {seconds} s\n'
        'in forward and in backward, and {plans} such plans fit. Nothing installed is changed.',
    'demo.did_not_start': 'The {name} run did not start:\n{console}',
    'demo.kept': 'The runs, their logs and explain.png are in {out}.',
    'demo.stock': 'stock',
    'demo.patched': 'patched, {guard}',
    'demo.unit': 'step',
    'demo.simulated': 'cuDNN simulated',
    'demo.outcome': 'outcome',
    'demo.first_steps': 'first steps',
    'demo.last_steps': 'last steps',
    'demo.fallbacks': 'fallbacks',
    'demo.loss': 'loss against stock',
    'demo.died': 'died at step {step}',
    'demo.finished': 'finished {steps} steps',
    'demo.seconds': '{seconds:.2f} s',
    'demo.within': 'within {gap:.0e}',
    'demo.equal': 'equal',
}  # yapf: disable
