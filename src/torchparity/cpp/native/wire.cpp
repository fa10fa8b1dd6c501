// Part of the runner: values as bytes. wire.py is the other end, and describes the format.

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <map>

namespace torchparity {

class Wire {
 public:
  Wire(int in, int out) : in_(fdopen(in, "rb")), out_(fdopen(out, "wb")) {}

  Value receive() {
    Value value = read_value();
    received_.clear();
    return value;
  }

  // Built whole before any of it is sent, since copying a tensor from a device can throw.
  void send(const Value& value) {
    bytes_.clear();
    sent_.clear();
    write_value(value);
    if (std::fwrite(bytes_.data(), 1, bytes_.size(), out_) != bytes_.size()) _exit(0);
    std::fflush(out_);
    bytes_ = std::string();
  }

 private:
  static constexpr char kRepeat = 'r';

  void read_bytes(void* into, size_t count) {
    if (std::fread(into, 1, count, in_) != count) _exit(0); // Python has gone
  }

  int64_t read_int() {
    int64_t number;
    read_bytes(&number, sizeof number);
    return number;
  }

  std::string read_text() {
    std::string text(read_int(), '\0');
    read_bytes(text.data(), text.size());
    return text;
  }

  at::Tensor read_tensor() {
    auto dtype = static_cast<at::ScalarType>(read_int());
    std::string device = read_text();
    std::vector<int64_t> sizes(read_int()), strides(sizes.size());
    for (auto& size : sizes) size = read_int();
    for (auto& stride : strides) stride = read_int();
    at::Tensor flat = at::empty({read_int()}, at::TensorOptions(dtype));
    read_bytes(flat.data_ptr(), flat.nbytes());
    flat = flat.to(at::Device(device));
    // Not `as_strided`: autograd treats a view differently when it is written in place.
    return flat.new_empty({0}).set_(flat.storage(), 0, sizes, strides);
  }

  Value read_value() {
    char tag;
    read_bytes(&tag, 1);
    if (tag == kRepeat) return Value::of_tensor(received_.at(read_int()));
    Value value(static_cast<Value::Kind>(tag));
    switch (value.kind) {
      case Value::kBool:
      case Value::kInt: value.whole = read_int(); break;
      case Value::kReal: read_bytes(&value.number, sizeof value.number); break;
      case Value::kText: value.string = read_text(); break;
      case Value::kTensor: received_.push_back(value.data = read_tensor()); break;
      case Value::kList:
      case Value::kDict:
        for (int64_t left = read_int(); left > 0; --left) {
          if (value.kind == Value::kDict) value.keys.push_back(read_text());
          value.add(read_value());
        }
        break;
      default: break;
    }
    return value;
  }

  void write_bytes(const void* from, size_t count) {
    bytes_.append(static_cast<const char*>(from), count);
  }

  void write_int(int64_t number) { write_bytes(&number, sizeof number); }

  void write_text(const std::string& text) {
    write_int(static_cast<int64_t>(text.size()));
    bytes_ += text;
  }

  void write_tensor(const at::Tensor& tensor) {
    auto [known, is_new] = sent_.emplace(tensor.unsafeGetTensorImpl(), sent_.size());
    bytes_ += is_new ? static_cast<char>(Value::kTensor) : kRepeat;
    if (!is_new) return write_int(known->second);
    at::Tensor dense = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous();
    write_int(static_cast<int64_t>(dense.scalar_type()));
    write_text(tensor.device().str());
    write_int(dense.dim());
    for (int64_t size : dense.sizes()) write_int(size);
    for (int64_t stride : dense.strides()) write_int(stride);
    write_int(dense.numel());
    write_bytes(dense.const_data_ptr(), dense.nbytes());
  }

  void write_value(const Value& value) {
    if (value.kind == Value::kTensor) return write_tensor(value.data);
    bytes_ += value.kind == Value::kModule ? Value::kOpaque : value.kind;
    switch (value.kind) {
      case Value::kBool:
      case Value::kInt: write_int(value.whole); break;
      case Value::kReal: write_bytes(&value.number, sizeof value.number); break;
      case Value::kText: write_text(value.string); break;
      case Value::kList:
      case Value::kDict:
        write_int(static_cast<int64_t>(value.items.size()));
        for (size_t i = 0; i < value.items.size(); ++i) {
          if (value.kind == Value::kDict) write_text(value.keys[i]);
          write_value(value.items[i]);
        }
        break;
      default: break;
    }
  }

  FILE* in_;
  FILE* out_;
  std::string bytes_;
  std::vector<at::Tensor> received_;
  std::map<const void*, int64_t> sent_;
};

} // namespace torchparity
