// The port of model.py. It knows nothing of torchparity.

#include <torch/torch.h>

namespace nn = torch::nn;

nn::Conv2d convolution(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
  return nn::Conv2d(
      nn::Conv2dOptions(inputs, outputs, size).stride(stride).padding(size / 2).bias(false));
}

struct BlockImpl : nn::Module {
  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential shortcut{nullptr};

  BlockImpl(int64_t inputs, int64_t outputs, int64_t stride)
      : conv1(convolution(inputs, outputs, 3, stride)),
        conv2(convolution(outputs, outputs, 3, 1)),
        bn1(outputs),
        bn2(outputs) {
    register_module("conv1", conv1);
    register_module("bn1", bn1);
    register_module("conv2", conv2);
    register_module("bn2", bn2);
    if (stride != 1 || inputs != outputs) {
      shortcut = nn::Sequential(convolution(inputs, outputs, 1, stride), nn::BatchNorm2d(outputs));
      register_module("shortcut", shortcut);
    }
  }

  torch::Tensor forward(torch::Tensor x) {
    auto y = torch::relu(bn1(conv1(x)));
    y = bn2(conv2(y));
    return torch::relu(y + (shortcut ? shortcut->forward(x) : x));
  }
};
TORCH_MODULE(Block);

struct AttentionImpl : nn::Module {
  int64_t heads;
  nn::LayerNorm norm{nullptr};
  nn::Linear qkv{nullptr}, proj{nullptr};

  AttentionImpl(int64_t width, int64_t heads) : heads(heads) {
    norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width}).eps(1e-5)));
    qkv = register_module("qkv", nn::Linear(width, 3 * width));
    proj = register_module("proj", nn::Linear(width, width));
  }

  torch::Tensor forward(const torch::Tensor& tokens) {
    auto parts = qkv(norm(tokens)).unflatten(-1, {3, heads, -1}).permute({2, 0, 3, 1, 4});
    auto query = parts[0], key = parts[1], value = parts[2];
    auto weights = (query.matmul(key.mT()) / std::sqrt(query.size(-1))).softmax(-1);
    auto mixed = weights.matmul(value).transpose(1, 2).flatten(2);
    return tokens + proj(mixed);
  }
};
TORCH_MODULE(Attention);

struct NetImpl : nn::Module {
  nn::Conv2d stem{nullptr};
  nn::Sequential blocks;
  Attention attention{nullptr};
  nn::Dropout dropout{0.1};
  nn::Linear head{nullptr};

  explicit NetImpl(int64_t width = 8, int64_t classes = 10) {
    stem = register_module("stem", nn::Conv2d(nn::Conv2dOptions(3, width, 3).padding(1)));
    blocks->push_back(Block(width, width, 1));
    blocks->push_back(Block(width, 2 * width, 2));
    register_module("blocks", blocks);
    attention = register_module("attention", Attention(2 * width, 4));
    register_module("dropout", dropout);
    head = register_module("head", nn::Linear(2 * width, classes));
  }

  torch::Tensor forward(const torch::Tensor& images) {
    auto tokens = blocks->forward(stem(images)).flatten(2).mT();
    return head(dropout(attention(tokens).mean(1)));
  }
};
TORCH_MODULE(Net);
