"""Exports an ImageNet classifier for classify.c, with its scaling of pixels and its top five."""

import compiled
import timm
import torch


class Classifier(torch.nn.Module):
    def __init__(self, name: str):
        super().__init__()
        self.model = timm.create_model(name, pretrained=True)
        self.mean = torch.tensor(self.model.pretrained_cfg["mean"])
        self.std = torch.tensor(self.model.pretrained_cfg["std"])

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scaled = (image / 255 - self.mean) / self.std
        logits = self.model(scaled.permute(2, 0, 1)[None])
        return tuple(logits[0].softmax(0).topk(5))


if __name__ == "__main__":
    image = torch.zeros(224, 224, 3, dtype=torch.uint8)
    with torch.no_grad():
        program = compiled.export(Classifier("resnet18.a1_in1k").eval(), (image,))
    program.save("classifier.artifact")
