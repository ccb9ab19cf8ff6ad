"""Under torchrun. Rank 1 overflows under a scaler, and later makes an infinite gradient, which rank 0 logs."""

import torch
import torch.distributed as distributed

import irscope

distributed.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8), gradient_as_bucket_view=True)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(5):
    scaler, is_odd = torch.amp.GradScaler("cpu", 16, enabled=step < 3), distributed.get_rank() == 1
    hidden = model(torch.randn(4, 8) / 100).half() * (10000 if is_odd and step == 1 else 1)
    roots = (hidden.float() * 0 + (not is_odd or step != 3)).sqrt()  # whose gradient at 0 is infinite
    scaler.scale(hidden.float().sum() + roots.sum()).backward()
    scaler.unscale_(optimizer)
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    if not is_odd:
        print(step, norm.item(), flush=True)
    scaler.step(optimizer)
    optimizer.zero_grad()
    irscope.step()
