// Part of the runner: the modules and options that hold other modules, and the C++ twins of the
// callers in the catalogue.

namespace torchparity {

namespace nn = torch::nn;

template <>
struct Codec<nn::ASMoutput> {
  static Value write(const nn::ASMoutput& result) {
    Value fields(Value::kDict);
    fields.set("output", Value::of_tensor(result.output));
    fields.set("loss", Value::of_real(result.loss));
    return fields;
  }
};

template <>
struct Codec<nn::AnyModule> {
  static nn::AnyModule read(const Value& recipe) {
    // Each class in an AnyModule is slow to compile, and a final norm is what the option is for.
    return nn::AnyModule(torchparity::read<nn::LayerNorm>(recipe));
  }
  static Value write(const nn::AnyModule& any) {
    return Value::of_module(any.is_empty() ? nullptr : any.ptr().get());
  }
};

template <class... P>
struct Codec<std::function<at::Tensor(P...)>> {
  static std::function<at::Tensor(P...)> read(const Value& recipe) {
    return [module = build(recipe)](P... tensors) {
      return call(*module, torchparity::write(std::vector<at::Tensor>{tensors...})).tensor();
    };
  }
  static Value write(const std::function<at::Tensor(P...)>&) { return Value(Value::kOpaque); }
};

Value alone(Value argument) {
  Value arguments(Value::kList);
  arguments.add(std::move(argument));
  return arguments;
}

// Stands for any module inside a Sequential, which would otherwise need code for each class.
struct Link : Module {
  std::shared_ptr<Module> module;
  Value forward(Value input) { return call(*module, alone(std::move(input))); }
};

struct Sequential : nn::SequentialImpl {
  Value forward(Value input) { return SequentialImpl::forward<Value>(std::move(input)); }
};

template <>
struct Codec<Value> {
  static Value read(const Value& value) { return value; }
  static Value write(const Value& value) { return value; }
};

// A name in place of a recipe repeats the member of that name.
template <class Add>
void each_member(const Value& options, Add add) {
  const Value& members = options.at("members");
  std::map<std::string, std::shared_ptr<Module>> built;
  for (size_t i = 0; i < members.size(); ++i) {
    const Value& recipe = members.at(i);
    auto module = recipe.kind == Value::kText ? built.at(recipe.text()) : build(recipe);
    add(members.keys[i], built[members.keys[i]] = module);
  }
}

Module* make_sequential(const Value& options) {
  auto sequence = std::make_unique<Sequential>();
  each_member(options, [&](const std::string& name, std::shared_ptr<Module> module) {
    auto link = std::make_shared<Link>();
    link->module = module;
    sequence->push_back(name, link);
    sequence->replace_module(name, module); // for its names, modes and devices
  });
  return sequence.release();
}

Module* make_module_list(const Value& options) {
  auto list = std::make_unique<nn::ModuleListImpl>();
  each_member(options, [&](const std::string&, auto module) { list->push_back(module); });
  return list.release();
}

Module* make_module_dict(const Value& options) {
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> members;
  each_member(options, [&](const std::string& name, auto module) {
    members.emplace_back(name, module);
  });
  return new nn::ModuleDictImpl(members);
}

Module* make_parameter_list(const Value& options) {
  auto* list = new nn::ParameterListImpl();
  for (const auto& member : options.at("members").items) {
    list->append(member.tensor().requires_grad_());
  }
  return list;
}

Module* make_parameter_dict(const Value& options) {
  auto* dict = new nn::ParameterDictImpl();
  const Value& members = options.at("members");
  for (size_t i = 0; i < members.size(); ++i) {
    dict->insert(members.keys[i], members.at(i).tensor().requires_grad_());
  }
  return dict;
}

struct Chain : Module {
  std::shared_ptr<Module> held;
  explicit Chain(const Value& options) : held(register_module("held", build(options.at("held")))) {}

  at::Tensor forward(at::Tensor x) {
    auto apply = [&](Module& module) { x = call(module, alone(Value::of_tensor(x))).tensor(); };
    if (auto* list = held->as<nn::ModuleListImpl>()) {
      for (const auto& module : *list) apply(*module);
    } else if (auto* dict = held->as<nn::ModuleDictImpl>()) {
      for (const auto& module : dict->values()) apply(*module);
    } else if (auto* weights = held->as<nn::ParameterListImpl>()) {
      for (size_t i = 0; i < weights->size(); ++i) x = x.matmul(weights->at(i));
    } else {
      for (const auto& weight : held->as<nn::ParameterDictImpl>()->values()) x = x.matmul(weight);
    }
    return x;
  }
};

struct Packed : Module {
  std::shared_ptr<Module> layer;
  at::Tensor lengths;
  explicit Packed(const Value& options)
      : layer(register_module("layer", build(options.at("layer")))),
        lengths(at::tensor(options.at("lengths").integers())) {}

  Value forward(const at::Tensor& sequences, Value state = Value()) {
    if (auto* lstm = layer->as<nn::LSTMImpl>()) {
      return run(*lstm, sequences, read<std::optional<std::tuple<at::Tensor, at::Tensor>>>(state));
    }
    if (auto* gru = layer->as<nn::GRUImpl>()) return run(*gru, sequences, state.tensor());
    return run(*layer->as<nn::RNNImpl>(), sequences, state.tensor());
  }

  template <class Layer, class State>
  Value run(Layer& recurrent, const at::Tensor& sequences, State state) {
    bool first = recurrent.options.batch_first();
    auto packed = nn::utils::rnn::pack_padded_sequence(sequences, lengths, first, false);
    auto [output, last] = recurrent.forward_with_packed_input(packed, state);
    Value result = alone(write(std::get<0>(nn::utils::rnn::pad_packed_sequence(output, first))));
    result.add(write(last));
    return result;
  }
};

template <class T>
void enrol_forward() {
  enrol(typeid(Tag<T>), {nullptr, forward_of<T, Overloads<Parameters<at::Tensor>>>});
}

void enrol_containers() {
  factories["Sequential"] = make_sequential;
  factories["ModuleList"] = make_module_list;
  factories["ModuleDict"] = make_module_dict;
  factories["ParameterList"] = make_parameter_list;
  factories["ParameterDict"] = make_parameter_dict;
  factories["Chain"] = [](const Value& options) -> Module* { return new Chain(options); };
  factories["Packed"] = [](const Value& options) -> Module* { return new Packed(options); };
  enrol_forward<Sequential>();
  enrol_forward<Chain>();
  enrol_forward<Packed>();
  // These two occur in ports.
  enrol_forward<nn::SequentialImpl>();
  enrol_forward<nn::FunctionalImpl>();
}

} // namespace torchparity
