// Part of the runner: the requests that Python makes. It runs modules, and judges nothing.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>

#include <dlfcn.h>
#include <fcntl.h>

namespace torchparity {

using Tensors = torch::OrderedDict<std::string, at::Tensor>;

void collect(const Value& value, std::vector<at::Tensor>& found) {
  if (value.kind == Value::kOpaque || value.kind == Value::kModule) {
    throw Unsupported("forward returns a type that cannot be turned into tensors");
  }
  for (const auto& item : value.items) collect(item, found);
  auto same = [&](const at::Tensor& other) { return other.is_same(value.data); };
  if (value.data.defined() && std::none_of(found.begin(), found.end(), same)) {
    found.push_back(value.data);
  }
}

class Server {
 public:
  Value answer(const Value& request) {
    const std::string& op = request.at("op").text();
    if (const Value* state = request.find("random")) {
      at::Generator(at::detail::getDefaultCPUGenerator()).set_state(state->tensor());
    }
    if (op == "open") return open(request);
    if (op == "make") return make(request);
    if (op == "describe") return describe();
    if (op == "load") return load(request);
    if (op == "forward") return forward(request);
    return backward(request);
  }

 private:
  Value open(const Value& request) {
    at::set_num_threads(static_cast<int>(request.at("threads").integer()));
    for (const auto& path : request.at("libraries").items) {
      // Lazily, since a port's `main` may call what was never linked.
      void* library = dlopen(path.text().c_str(), RTLD_LAZY);
      if (!library) throw std::runtime_error(dlerror());
      if (void* entry = dlsym(library, "torchparity_port")) {
        factories["port"] = reinterpret_cast<Factory (*)()>(entry)();
      }
    }
    return Value();
  }

  Value make(const Value& request) {
    root_ = part_ = nullptr;
    recipe_ = request.at("recipe"); // the module may keep pointers into its arguments
    root_ = build(recipe_);
    return Value();
  }

  Value describe() {
    Value reply(Value::kDict), modules(Value::kDict), trainable(Value::kList);
    auto named = root_->named_modules();
    for (const auto& item : named) {
      Module& module = *item.value();
      Value about(Value::kDict), strays(Value::kList);
      Value fields = shown(type_of(module), dynamic_cast<void*>(&module));
      for (size_t i = 0; i < fields.keys.size(); ++i) {
        const Module* member = fields.items[i].module;
        auto holds = [&](const auto& other) { return other.value().get() == member; };
        if (member && std::none_of(named.begin(), named.end(), holds)) {
          strays.add(Value::of_text(fields.keys[i]));
        }
      }
      about.set("type", Value::of_text(type_of(module)));
      about.set("fields", fields);
      about.set("unregistered", strays);
      modules.set(item.key(), about);
    }
    for (const auto& item : root_->named_parameters()) {
      if (item->requires_grad()) trainable.add(Value::of_text(item.key()));
    }
    reply.set("modules", modules);
    reply.set("parameters", write(root_->named_parameters()));
    reply.set("buffers", write(root_->named_buffers()));
    reply.set("trainable", trainable);
    return reply;
  }

  Value load(const Value& request) {
    auto modules = root_->named_modules();
    part_ = modules[request.at("path").text()];
    device_ = at::Device(request.at("device").text());
    if (!device_.is_cpu()) part_->to(device_);
    const Value& modes = request.at("modes");
    for (size_t i = 0; i < modes.size(); ++i) {
      modules[modes.keys[i]]->train(modes.at(i).integer());
    }
    at::NoGradGuard no_grad;
    loaded_ = request.at("state");
    // Not `Module::to(dtype)`, which turns integer buffers into floats too.
    at::Tensor like = request.at("cast").tensor();
    for (auto& item : state()) {
      const Value* given = loaded_.find(item.key());
      const at::Tensor& model = given ? given->data : like;
      if (model.defined() && model.is_floating_point() && item->is_floating_point()) {
        item->set_data(item->to(model.scalar_type()));
      }
      if (given) item->copy_(given->data);
    }
    return Value();
  }

  Value forward(const Value& request) {
    at::AutoGradMode grad(request.at("grad").integer());
    at::globalContext().setAllowTF32CuDNN(request.at("tf32").integer());
    at::globalContext().setAllowTF32CuBLAS(request.at("tf32").integer());
    inputs_.clear();
    outputs_.clear();
    for (const auto& input : request.at("differentiated").items) {
      inputs_.push_back(leaf(input.data));
    }
    std::vector<int64_t> versions;
    for (const auto& input : request.at("inputs").items) versions.push_back(input.data._version());

    Value reply(Value::kDict), written(Value::kList), changed(Value::kDict), flags(Value::kList);
    {
      std::optional<Autocast> autocast;
      if (at::Tensor like = request.at("autocast").tensor(); like.defined()) {
        autocast.emplace(like.device().type(), like);
      }
      std::optional<NoDropout> neutral;
      if (request.at("neutral").integer()) neutral.emplace(device_);
      std::optional<Trace> trace;
      if (request.at("trace").integer()) trace.emplace();
      reply.set("output", call(*part_, request.at("arguments")));
      reply.set("values", std::exchange(Trace::values, Value()));
      reply.set("masks", std::exchange(Trace::masks, Value()));
      trace.reset();
      if (neutral) neutral->require_no_draws();
    }
    collect(reply.at("output"), outputs_);
    for (const auto& output : outputs_) flags.add(Value::of_bool(output.requires_grad()));
    for (size_t i = 0; i < versions.size(); ++i) {
      const Value& input = request.at("inputs").at(i);
      written.add(input.data._version() == versions[i] ? Value() : input);
    }
    // By value, since batch norm writes its statistics without counting a version.
    for (auto& item : state()) {
      Value* before = const_cast<Value*>(loaded_.find(item.key()));
      if (before && before->data.dtype() == item->dtype() && before->data.equal(*item)) continue;
      changed.set(item.key(), Value::of_tensor(*item));
      if (before) before->data = item->detach().clone();
    }
    reply.set("tensors", write(outputs_));
    reply.set("differentiable", flags);
    reply.set("written", written);
    reply.set("changed", changed);
    return reply;
  }

  // Gives the input a history, so that the module may write it in place, as in Python.
  static at::Tensor leaf(at::Tensor input) {
    if (at::has_internal_overlap(input) == at::MemOverlap::Yes) return input.requires_grad_();
    at::Tensor leaf = input.clone().requires_grad_();
    input.copy_(leaf);
    return leaf;
  }

  Value backward(const Value& request) {
    std::vector<at::Tensor> roots, upstream, gradients;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (at::Tensor gradient = request.at("upstream").at(i).tensor(); gradient.defined()) {
        roots.push_back(outputs_[i]);
        upstream.push_back(gradient);
      }
    }
    Tensors parameters = part_->named_parameters();
    for (auto& item : parameters) item->mutable_grad().reset();
    // Retained, since state that the module keeps can lead the next pass into this graph.
    torch::autograd::backward(roots, upstream, /*retain_graph=*/true);
    Value reply(Value::kDict), named(Value::kDict);
    for (const auto& input : inputs_) gradients.push_back(input.grad());
    for (const auto& item : parameters) named.set(item.key(), Value::of_tensor(item->grad()));
    reply.set("inputs", write(gradients));
    reply.set("parameters", named);
    return reply;
  }

  Tensors state() const {
    Tensors all = part_->named_parameters();
    all.update(part_->named_buffers());
    return all;
  }

  Value recipe_, loaded_;
  at::Device device_{at::kCPU};
  std::shared_ptr<Module> root_, part_;
  std::vector<at::Tensor> inputs_, outputs_;
};

Value tagged_reply(const char* kind, Value content) {
  Value reply(Value::kList);
  reply.add(Value::of_text(kind));
  reply.add(std::move(content));
  return reply;
}

[[noreturn]] void serve(int in, int out) {
  fcntl(in, F_SETFD, FD_CLOEXEC); // a child of the port must not keep Python waiting
  fcntl(out, F_SETFD, FD_CLOEXEC);
  Wire wire(in, out);
  Server server;
  while (true) {
    Value request = wire.receive();
    try {
      wire.send(tagged_reply("done", server.answer(request)));
    } catch (const Misfit& error) {
      wire.send(tagged_reply("misfit", Value::of_text(error.what())));
    } catch (const Unsupported& error) {
      wire.send(tagged_reply("unsupported", Value::of_text(error.what())));
    } catch (const c10::Error& error) {
      wire.send(tagged_reply("raised", Value::of_text(error.what_without_backtrace())));
    } catch (const std::exception& error) {
      wire.send(tagged_reply("raised", Value::of_text(error.what())));
    } catch (...) {
      wire.send(tagged_reply("raised", Value::of_text("something that is not a std::exception")));
    }
    std::fflush(stdout);
  }
}

} // namespace torchparity
