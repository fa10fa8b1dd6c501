// Loads what Python's torch.save(model.state_dict(), "net.pt") wrote into a libtorch module.
//
//   #include <torchparity/state_dict.h>
//   torchparity::load_state_dict(*net, "net.pt");
//
// torch::load and torch::pickle_load both refuse such a file. This header needs only libtorch, and
// runs no code from the file.
#pragma once

#include <caffe2/serialize/inline_container.h>
#include <torch/nn/module.h>
#include <torch/utils.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace torchparity {

using StateDict = std::map<std::string, at::Tensor>;

struct Incompatible {
  std::vector<std::string> missing, unexpected;
};

namespace state_dict_detail {

// The part of pickle's protocol 2 that torch.save uses. Classes and functions stay mere names.
class Unpickler {
 public:
  explicit Unpickler(const std::string& path) : archive_(path) {
    auto [data, size] = archive_.getRecord("data.pkl");
    bytes_.assign(static_cast<const char*>(data.get()), size);
  }

  c10::IValue run() {
    while (true) {
      switch (char op = take(1)[0]) {
        case '\x80': take(1); break; // the protocol
        case 'c': line(); stack_.emplace_back(line()); break;
        case 'X': stack_.emplace_back(take(number(4))); break;
        case 'K': stack_.emplace_back(number(1)); break;
        case 'M': stack_.emplace_back(number(2)); break;
        case 'J': stack_.emplace_back(number(4, true)); break;
        case '\x8a': stack_.emplace_back(number(number(1), true)); break;
        case 'G': take(8); [[fallthrough]]; // floats, lists and flags are no part of a tensor
        case 'N': case ']': case '\x88': case '\x89': stack_.emplace_back(); break;
        case 'a': case 'b': last(1); break;
        case 'e': since_mark(); break;
        case '(': marks_.push_back(stack_.size()); break;
        case ')': push_tuple({}); break;
        case 't': push_tuple(since_mark()); break;
        case '\x85': case '\x86': case '\x87': push_tuple(last(op - '\x84')); break;
        case '}': stack_.push_back(empty_dict()); break;
        case 's': insert(last(2)); break;
        case 'u': insert(since_mark()); break;
        case 'q': case 'r': memo_[number(op == 'q' ? 1 : 4)] = stack_.at(stack_.size() - 1); break;
        case 'h': case 'j': stack_.push_back(memo_.at(number(op == 'h' ? 1 : 4))); break;
        case 'Q': stack_.emplace_back(storage(last(1)[0])); break;
        case 'R': stack_.push_back(reduced(last(2))); break;
        case '\x81': last(2); stack_.emplace_back(); break; // an object, such as a Namespace
        case '.': return last(1)[0];
        default: TORCH_CHECK(false, "save the state dict with torch.save's default protocol");
      }
    }
  }

 private:
  using Items = std::vector<c10::IValue>;

  std::string take(size_t count) {
    TORCH_CHECK(count <= bytes_.size() - place_, "the state dict is cut short");
    place_ += count;
    return bytes_.substr(place_ - count, count);
  }

  std::string line() {
    std::string text = take(bytes_.find('\n', place_) - place_);
    take(1);
    return text;
  }

  int64_t number(size_t count, bool is_signed = false) {
    std::string digits = take(count);
    uint64_t value = is_signed && count && (digits.back() & 0x80) ? ~uint64_t{0} : 0;
    while (count--) value = value << 8 | static_cast<unsigned char>(digits[count]);
    return static_cast<int64_t>(value);
  }

  Items last(size_t count) {
    TORCH_CHECK(count <= stack_.size(), "the state dict is damaged");
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items since_mark() {
    size_t mark = marks_.at(marks_.size() - 1);
    marks_.pop_back();
    return last(stack_.size() - mark);
  }

  void push_tuple(const Items& items) { stack_.emplace_back(c10::ivalue::Tuple::create(items)); }

  static c10::IValue empty_dict() {
    return c10::impl::GenericDict(c10::AnyType::get(), c10::AnyType::get());
  }

  void insert(const Items& pairs) {
    const c10::IValue& dict = stack_.at(stack_.size() - 1);
    for (size_t i = 0; dict.isGenericDict() && i + 1 < pairs.size(); i += 2) {
      if (pairs[i].isString()) dict.toGenericDict().insert_or_assign(pairs[i], pairs[i + 1]);
    }
  }

  // From ("storage", class, key, device, length).
  at::Tensor storage(const c10::IValue& id) {
    const auto& parts = id.toTupleRef().elements();
    for (auto dtype : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong, at::kInt,
                       at::kShort, at::kChar, at::kByte, at::kBool, at::kComplexFloat,
                       at::kComplexDouble}) {
      if (parts.at(1).toStringRef() != c10::toString(dtype) + std::string("Storage")) continue;
      auto [data, size] = archive_.getRecord("data/" + parts.at(2).toStringRef());
      at::Tensor flat = at::empty({parts.at(4).toInt()}, dtype);
      TORCH_CHECK(size == flat.nbytes(), "the state dict is damaged");
      if (size) std::memcpy(flat.data_ptr(), data.get(), size);
      return flat;
    }
    TORCH_CHECK(false, "cannot read a tensor in a ", parts.at(1).toStringRef());
  }

  static c10::IValue reduced(const Items& call) {
    const std::string& name = call[0].toStringRef();
    const auto& arguments = call[1].toTupleRef().elements();
    if (name == "OrderedDict") return empty_dict();
    if (name == "_rebuild_parameter") return arguments.at(0);
    if (name != "_rebuild_tensor_v2") return {};
    auto integers = [&](size_t place) {
      std::vector<int64_t> list;
      for (const auto& n : arguments.at(place).toTupleRef().elements()) list.push_back(n.toInt());
      return list;
    };
    return arguments.at(0).toTensor().as_strided(integers(2), integers(3), arguments.at(1).toInt());
  }

  caffe2::serialize::PyTorchStreamReader archive_;
  std::string bytes_;
  size_t place_ = 0;
  Items stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, c10::IValue> memo_;
};

} // namespace state_dict_detail

// The tensors in the file, on the CPU. A checkpoint may hold them under one of the usual keys.
inline StateDict read_state_dict(const std::string& path) {
  c10::IValue saved = state_dict_detail::Unpickler(path).run();
  TORCH_CHECK(saved.isGenericDict(), path, " holds no state dict: save model.state_dict()");
  auto dict = saved.toGenericDict();
  for (const char* key : {"state_dict", "model_state_dict", "model"}) {
    if (dict.contains(key) && dict.at(key).isGenericDict()) dict = dict.at(key).toGenericDict();
  }
  StateDict state;
  for (const auto& item : dict) {
    if (item.value().isTensor()) state[item.key().toStringRef()] = item.value().toTensor();
  }
  return state;
}

// Like Python's: it throws for a wrong shape, and if `strict`, for a name that only one side has.
// The module keeps its device and dtypes, and is not changed unless all is well.
inline Incompatible load_state_dict(
    torch::nn::Module& module, const StateDict& state, bool strict = true) {
  auto own = module.named_parameters();
  own.update(module.named_buffers());
  Incompatible found;
  std::string problems;
  for (const auto& item : own) {
    if (auto given = state.find(item.key()); given == state.end()) {
      found.missing.push_back(item.key());
      if (strict) problems += "\n  " + item.key() + " is not in the state dict";
    } else if (given->second.sizes() != item->sizes()) {
      problems += c10::str(
          "\n  ", item.key(), " is ", item->sizes(), " here and ", given->second.sizes(), " there");
    }
  }
  for (const auto& item : state) {
    if (own.contains(item.first)) continue;
    found.unexpected.push_back(item.first);
    if (strict) problems += "\n  " + item.first + " is not in the module: is it registered?";
  }
  TORCH_CHECK(problems.empty(), "the state dict does not fit ", module.name(), ":", problems);
  torch::NoGradGuard no_grad;
  for (auto& item : own) {
    if (auto given = state.find(item.key()); given != state.end()) item->copy_(given->second);
  }
  return found;
}

inline Incompatible load_state_dict(
    torch::nn::Module& module, const std::string& path, bool strict = true) {
  return load_state_dict(module, read_state_dict(path), strict);
}

} // namespace torchparity
