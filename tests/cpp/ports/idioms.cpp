// The ways in which ports get written. idioms.py has the Python side, and `fault` plants one.

#include <torch/torch.h>
#include <torchparity/state_dict.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "helpers.h"

using namespace torch;

#if 0
struct LeftOut : nn::Module { int member; };
#endif

namespace {
std::string fault;

struct Gate : nn::Module {
  Gate() { weight = register_parameter("weight", torch::ones({4, 4})); }
  Tensor forward(Tensor x) {
    if (fault == "throw") throw std::runtime_error("the gate is shut");
    if (fault == "segfault") std::raise(SIGSEGV);
    while (fault == "hang") std::this_thread::sleep_for(std::chrono::seconds(1));
    if (fault == "undefined") return ElsewhereImpl().forward(x);
    std::cout << "printing does no harm" << std::endl;
    auto gate = x.matmul(weight).sigmoid();
    return x * (fault == "detach" ? gate.detach() : gate);
  }
  Tensor forward(Tensor x, double scale) { return forward(x) * scale; }
  Tensor weight;
};
} // namespace

namespace lab::models {

struct MixerOptions {
  MixerOptions(int64_t width) : width_(width) {}
  TORCH_ARG(int64_t, width);
  TORCH_ARG(double, momentum) = 0.25;
  TORCH_ARG(std::vector<int64_t>, hidden) = {6, 4};
  TORCH_ARG(std::string, fault) = "";
  TORCH_ARG(std::optional<std::string>, weights) = std::nullopt;
};

struct Result {
  Tensor mixed, weights;
  std::vector<Tensor> layers;
};

class MixerImpl : public nn::Cloneable<MixerImpl> {
 public:
  struct Tracker : nn::Module {
    explicit Tracker(double momentum) : momentum(momentum) {
      mean = register_buffer("mean", torch::zeros(4));
    }
    void forward(const Tensor& x) {
      if (is_training()) mean.lerp_(x.detach().mean({0, 1}), fault == "momentum" ? 0.5 : momentum);
    }
    double momentum;
    Tensor mean;
  };

  explicit MixerImpl(MixerOptions options_) : options(std::move(options_)) { reset(); }

  void reset() override {
    fault = options.fault();
    int64_t width = options.width(), last = width;
    gate_ = register_module("gate", std::make_shared<Gate>());
    attention_ = register_module("attention", nn::MultiheadAttention(width, 2));
    for (int64_t size : options.hidden()) {
      layers_->push_back(nn::Linear(last, size));
      last = size;
    }
    register_module(fault == "name" ? "stack" : "layers", layers_);
    tracker_ = register_module("tracker", std::make_shared<Tracker>(options.momentum()));
    if (fault != "unregistered") register_module("dropout", dropout_);
    ramp_ = register_buffer("ramp", torch::arange(4.0) * (fault == "ramp" ? 2 : 1));
    gain_ = fault == "attribute" ? 3 : 2;
    if (fault == "init") nn::init::zeros_(gate_->weight);
    if (options.weights()) torchparity::load_state_dict(*this, *options.weights(), fault != "lenient");
  }

  Result forward(
      Tensor x,
      const std::optional<Tensor>& mask = std::nullopt,
      double shift = 0.5,
      const std::vector<Tensor>& extras = {}) {
    x = gate_->forward(x + ramp_ + shift).transpose(0, 1);
    auto [mixed, weights] = attention_(x, x, x, mask.value_or(Tensor()));
    Result result{mixed.transpose(0, 1), weights, {}};
    tracker_->forward(result.mixed);
    for (const auto& layer : *layers_) {
      Tensor y = layer->as<nn::Linear>()->forward(result.mixed);
      result.mixed = fault == "activation" ? y.sigmoid() : squashed(y);
      result.layers.push_back(result.mixed);
    }
    for (const auto& extra : extras) result.mixed = result.mixed + extra;
    result.mixed = dropout_(result.mixed) * 2;
    return result;
  }

  MixerOptions options;

 private:
  static const int kNeverDefined;
  float gain_;
  std::shared_ptr<Gate> gate_;
  std::shared_ptr<Tracker> tracker_;
  nn::MultiheadAttention attention_{nullptr};
  nn::ModuleList layers_;
  nn::Dropout dropout_{0.5};
  Tensor ramp_;
};
TORCH_MODULE(Mixer);

} // namespace lab::models

int main() {
  lab::models::Mixer mixer(lab::models::MixerOptions(4));
  std::cout << mixer(torch::ones({1, 2, 4})).mixed;
}
