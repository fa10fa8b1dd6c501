#include "helpers.h"

torch::Tensor squashed(const torch::Tensor& x) {
  return x.tanh();
}
