// Part of the runner: values, and the table of classes.

#include <cmath>
#include <map>

namespace torchparity {

Value::Value(Kind kind) : kind(kind) {}
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) {
  this->~Value();
  return *new (this) Value(std::move(other));
}

Value Value::of_bool(bool flag) {
  Value value(kBool);
  value.whole = flag;
  return value;
}

Value Value::of_int(int64_t whole) {
  Value value(kInt);
  value.whole = whole;
  return value;
}

Value Value::of_real(double number) {
  Value value(kReal);
  value.number = number;
  return value;
}

Value Value::of_text(std::string string) {
  Value value(kText);
  value.string = std::move(string);
  return value;
}

Value Value::of_tensor(const at::Tensor& data) {
  Value value(data.defined() ? kTensor : kNone);
  value.data = data;
  return value;
}

Value Value::of_module(const Module* module) {
  Value value(module ? kModule : kNone);
  value.module = module;
  return value;
}

void Value::refuse(const std::string& wanted) const {
  std::string given = "a list of " + std::to_string(items.size());
  switch (kind) {
    case kNone: given = "None"; break;
    case kBool: given = whole ? "True" : "False"; break;
    case kInt: given = std::to_string(whole); break;
    case kReal: given = c10::str(number); break;
    case kText: given = "'" + string + "'"; break;
    case kTensor: given = "a tensor"; break;
    case kDict: given = "a dict"; break;
    default: break;
  }
  throw Misfit("C++ takes " + wanted + ", not " + given);
}

int64_t Value::integer() const {
  if (kind == kReal && number == std::trunc(number) && std::abs(number) < 9e18) {
    return static_cast<int64_t>(number);
  }
  if (kind != kInt && kind != kBool) refuse("an integer");
  return whole;
}

double Value::real() const {
  if (kind != kReal && kind != kInt && kind != kBool) refuse("a number");
  return kind == kReal ? number : static_cast<double>(whole);
}

const std::string& Value::text() const {
  if (kind != kText) refuse("a string");
  return string;
}

at::Tensor Value::tensor() const {
  if (kind != kTensor && kind != kNone) refuse("a tensor");
  return data;
}

at::IntArrayRef Value::integers() const {
  lent_integers.clear();
  for (size_t i = 0; i < size(); ++i) lent_integers.push_back(spread(i).integer());
  return lent_integers;
}

at::TensorList Value::tensors() const {
  lent_tensors.clear();
  for (size_t i = 0; i < size(); ++i) lent_tensors.push_back(spread(i).tensor());
  return lent_tensors;
}

size_t Value::size() const {
  return kind == kList || kind == kDict ? items.size() : kind != kNone;
}

const Value& Value::expecting(size_t count) const {
  if (kind == kList && items.size() != count) refuse("a list of " + std::to_string(count));
  return *this;
}

const Value& Value::spread(size_t index) const {
  return kind == kList || kind == kDict ? items.at(index) : *this;
}

const Value& Value::at(size_t index) const {
  if (kind != kList && kind != kDict) refuse("a tuple");
  return items.at(index);
}

const Value* Value::find(const std::string& key) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == key) return &items[i];
  }
  return nullptr;
}

const Value& Value::at(const std::string& key) const {
  if (const Value* found = find(key)) return *found;
  throw Misfit("C++ needs a value for " + key);
}

void Value::add(Value item) {
  items.push_back(std::move(item));
}

void Value::set(std::string key, Value item) {
  keys.push_back(std::move(key));
  add(std::move(item));
}

std::map<std::string, Binding> bindings;
std::map<std::string, Factory> factories;

std::string tagged(const std::type_info& tag) {
  std::string name = c10::demangle(tag.name());
  name = name.substr(0, name.find_last_not_of(' ', name.size() - 2) + 1);
  return name.substr(name.find('<') + 1);
}

std::string type_of(const Module& module) {
  return c10::demangle(typeid(module).name());
}

Binding binding_of(const std::string& type) {
  auto found = bindings.find(type);
  return found == bindings.end() ? Binding() : found->second;
}

void enrol(const std::type_info& tag, Binding binding) {
  bindings[tagged(tag)] = binding;
}

Value shown(const std::string& type, const void* object) {
  auto visit = binding_of(type).fields;
  if (!visit) return Value(Value::kOpaque);
  Fields fields;
  visit(const_cast<void*>(object), fields);
  return fields.shown;
}

Value show_fields(const std::type_info& tag, const void* object) {
  return shown(tagged(tag), object);
}

void set_fields(const std::type_info& tag, void* object, const Value& given) {
  auto visit = binding_of(tagged(tag)).fields;
  if (!visit) unsupported(tag);
  if (given.kind != Value::kDict) given.refuse("the fields of " + tagged(tag));
  Fields fields{&given};
  visit(object, fields);
}

void unsupported(const std::type_info& tag) {
  throw Unsupported("no Python value can be passed as a " + tagged(tag));
}

void wrong_count(size_t count) {
  throw Misfit("the C++ forward does not take " + std::to_string(count) + " such arguments");
}

void blame_option(const char* name, const Misfit& misfit) {
  throw Misfit(std::string(name) + ": " + misfit.what());
}

bool spells(const Value& text, const std::string& name) {
  auto plain = [](const std::string& word) {
    std::string letters;
    for (unsigned char letter : word) {
      if (std::isalnum(letter)) letters += static_cast<char>(std::tolower(letter));
    }
    return letters;
  };
  return text.kind == Value::kText && plain(text.string) == plain(name.substr(1));
}

std::shared_ptr<Module> build(const Value& recipe) {
  return std::shared_ptr<Module>(factories.at(recipe.at("class").text())(recipe.at("options")));
}

Value call(Module& module, const Value& arguments) {
  auto forward = binding_of(type_of(module)).forward;
  if (!forward) throw Unsupported(type_of(module) + " has no forward that can be called");
  return forward(dynamic_cast<void*>(&module), arguments);
}

} // namespace torchparity
