"""What `demo` says."""

CHINESE = {
    'demo.not_empty': '{out} 不是空目录。请指定一个新目录。',
    'demo.introduction':
        '在 CPU 上用一个微型 Qwen3 运行三次 `swift sft`。cuDNN 是模拟的：每种新形状在前向和反向传播中\n'
        '各耗时 {seconds} 秒，最多能容纳 {plans} 个这样的执行计划。不会改动任何已安装的内容。',
    'demo.did_not_start': '{name} 这次训练未能启动：\n{console}',
    'demo.kept': '各次训练的输出、日志和 explain.png 都在 {out} 中。',
    'demo.stock': '未打补丁',
    'demo.patched': '已打补丁，{guard}',
    'demo.unit': '步',
    'demo.simulated': '模拟的 cuDNN',
    'demo.outcome': '结果',
    'demo.first_steps': '初期每步耗时',
    'demo.last_steps': '末期每步耗时',
    'demo.fallbacks': '回退次数',
    'demo.loss': 'loss 与未打补丁相比',
    'demo.died': '在第 {step} 步崩溃',
    'demo.finished': '跑完 {steps} 步',
    'demo.seconds': '{seconds:.2f} 秒',
    'demo.within': '相差不超过 {gap:.0e}',
    'demo.equal': '完全相同',
}  # yapf: disable
