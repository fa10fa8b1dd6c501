#pragma once
#include <torch/torch.h>

torch::Tensor squashed(const torch::Tensor& x);

// Declared here, and defined in a file that no test gives.
struct ElsewhereImpl : torch::nn::Module {
  ElsewhereImpl();
  ~ElsewhereImpl() override;
  torch::Tensor forward(torch::Tensor x);
};
