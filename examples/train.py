"""An ordinary training script. With COMPILED_INDUCTOR=1 the daemon builds its kernels."""

import torch

torch.manual_seed(0)
model = torch.compile(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
x = torch.randn(32, 8)

for step in range(3):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.4f}")
