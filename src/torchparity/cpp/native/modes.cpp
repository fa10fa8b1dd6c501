// Part of the runner: what can be switched on around one call of a module.

#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>
#include <torch/library.h>

namespace torchparity {

// While it lives, keeps what each outermost op returns, and how each dropout mask is laid out.
struct Trace {
  static inline Value values{Value::kNone}, masks{Value::kNone};
  static inline int depth;
  at::CallbackHandle handle;

  Trace() {
    values = masks = Value(Value::kList);
    depth = 0;
    handle = at::addThreadLocalCallback(
        at::RecordFunctionCallback(enter, leave)
            .needsInputs(true)
            .needsOutputs(true)
            .scopes({at::RecordScope::FUNCTION}));
  }
  ~Trace() { at::removeCallback(handle); }

  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& op) {
    if (std::string_view(op.name()) == "aten::bernoulli_" && op.inputs()[1].isDouble()) {
      const at::Tensor& mask = op.inputs()[0].toTensor();
      double rate = op.inputs()[1].toDouble();
      masks.add(write(std::tuple(rate, mask.sizes().vec(), mask.strides().vec())));
    }
    ++depth;
    return nullptr;
  }
  static void leave(const at::RecordFunction& op, at::ObserverContext*) {
    if (--depth > 0) return;
    at::DisableRecordFunctionGuard unrecorded;
    for (const auto& output : op.outputs()) keep(output);
  }
  static void keep(const c10::IValue& output) {
    if (output.isTensor() && output.toTensor().defined()) {
      values.add(Value::of_tensor(output.toTensor().detach().clone()));
    } else if (output.isList()) {
      for (const auto& item : output.toListRef()) keep(item);
    }
  }
};

struct Autocast {
  at::DeviceType device;
  Autocast(at::DeviceType device, const at::Tensor& like) : device(device) {
    at::autocast::set_autocast_dtype(device, like.scalar_type());
    at::autocast::set_autocast_enabled(device, true);
  }
  ~Autocast() {
    at::autocast::set_autocast_enabled(device, false);
    at::autocast::clear_cache();
  }
};

// While it lives, every kind of dropout returns its input.
struct NoDropout {
  torch::Library library{torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__};
  at::Generator generator;
  at::Tensor before;

  explicit NoDropout(at::Device device)
      : generator(at::globalContext().defaultGenerator(device)), before(generator.get_state()) {
    auto key = device.is_cuda() ? c10::DispatchKey::AutogradCUDA
        : device.is_xpu()       ? c10::DispatchKey::AutogradXPU
                                : c10::DispatchKey::AutogradCPU;
    for (std::string kind : {"", "feature_", "alpha_", "feature_alpha_"}) {
      for (const auto& op : {kind + "dropout", kind + "dropout_"}) {
        auto kernel = torch::CppFunction::makeFromBoxedFunction<first>();
        library.impl(op.c_str(), torch::dispatch(key, std::move(kernel)));
      }
    }
  }
  static void first(const c10::OperatorHandle&, torch::jit::Stack* stack) {
    stack->resize(stack->size() - 2);
  }
  void require_no_draws() const {
    if (!generator.get_state().equal(before)) {
      throw Unsupported("C++ cannot make eager's random draws here, and they are not dropout");
    }
  }
};

} // namespace torchparity
