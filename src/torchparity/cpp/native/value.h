// The data that Python and the runner exchange. Its functions live in the runner, so that a port
// compiles none of them.
#pragma once

#include <torch/nn/module.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace torchparity {

using Module = torch::nn::Module;

// A value that the C++ type cannot hold.
struct Misfit : std::runtime_error {
  using std::runtime_error::runtime_error;
};
// A C++ type that no Python value can be turned into.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Value {
  // The letters are the tags on the wire. Python sees a module as opaque.
  enum Kind : char {
    kNone = 'n', kBool = 'b', kInt = 'i', kReal = 'f', kText = 's', kTensor = 't',
    kList = 'l', kDict = 'd', kOpaque = 'o', kModule = 'm',
  };

  Kind kind;
  int64_t whole = 0;
  double number = 0;
  std::string string;
  at::Tensor data;
  const Module* module = nullptr;
  std::vector<Value> items;
  std::vector<std::string> keys;
  // What an ArrayRef argument points into.
  mutable std::vector<int64_t> lent_integers;
  mutable std::vector<at::Tensor> lent_tensors;

  explicit Value(Kind kind = kNone);
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(Value);
  ~Value();

  static Value of_bool(bool);
  static Value of_int(int64_t);
  static Value of_real(double);
  static Value of_text(std::string);
  static Value of_tensor(const at::Tensor&);
  static Value of_module(const Module*);

  // Each of these throws Misfit for a value of another kind.
  int64_t integer() const;
  double real() const;
  const std::string& text() const;
  at::Tensor tensor() const;
  at::IntArrayRef integers() const;
  at::TensorList tensors() const;
  size_t size() const;
  const Value& expecting(size_t count) const;
  [[noreturn]] void refuse(const std::string& wanted) const;

  // A lone value stands for a list of its copies, as `stride=2` does.
  const Value& spread(size_t index) const;
  const Value& at(size_t index) const;
  const Value& at(const std::string& key) const;
  const Value* find(const std::string& key) const;
  void add(Value item);
  void set(std::string key, Value item);
};

// Tells types apart without naming their type_info, which a source that was not given may define.
template <class T>
struct Tag {};

// Visits the data members of a struct, to show them or to set them.
struct Fields {
  const Value* given = nullptr;
  Value shown{Value::kDict};
};

// What the runner can do with one C++ class. Any of the functions may be absent.
struct Binding {
  void (*fields)(void* object, Fields&) = nullptr;
  Value (*forward)(void* object, const Value& arguments) = nullptr;
};
using Factory = Module* (*)(const Value&);

void enrol(const std::type_info& tag, Binding);
Value show_fields(const std::type_info& tag, const void* object);
void set_fields(const std::type_info& tag, void* object, const Value& given);
[[noreturn]] void unsupported(const std::type_info& tag);
[[noreturn]] void wrong_count(size_t count);
[[noreturn]] void blame_option(const char* name, const Misfit&);
// Whether `text` is Python's spelling of an enum such as "kNearestExact".
bool spells(const Value& text, const std::string& name);

std::shared_ptr<Module> build(const Value& recipe);
Value call(Module&, const Value& arguments);

} // namespace torchparity
