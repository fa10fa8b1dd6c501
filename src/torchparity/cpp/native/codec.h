// Between values and C++ types: one Codec for each family of types.
#pragma once

#include <torch/enum.h>
#include <torch/expanding_array.h>
#include <torch/nn/pimpl.h>

#include <array>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <variant>

#include "value.h"

namespace torchparity {

// Any other type is a struct whose members were enrolled, or else opaque.
template <class T>
struct Codec {
  static T read(const Value& value) {
    if constexpr (std::is_class_v<T> && std::is_default_constructible_v<T> &&
                  std::is_move_constructible_v<T> && !std::is_base_of_v<Module, T>) {
      T object{};
      if (value.kind != Value::kNone) set_fields(typeid(Tag<T>), &object, value);
      return object;
    } else {
      unsupported(typeid(Tag<T>));
    }
  }
  static Value write(const T& object) {
    return show_fields(typeid(Tag<T>), std::addressof(object));
  }
};

template <class T>
T read(const Value& value) {
  return Codec<std::remove_cv_t<T>>::read(value);
}

template <class T>
Value write(const T& object) {
  if constexpr (std::is_array_v<T> || std::is_function_v<T>) {
    return Value(Value::kOpaque);
  } else {
    return Codec<T>::write(object);
  }
}

template <class Range>
Value write_list(const Range& range) {
  Value list(Value::kList);
  for (const auto& item : range) list.add(torchparity::write(item));
  return list;
}

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <Number T>
struct Codec<T> {
  static T read(const Value& value) {
    if constexpr (std::is_floating_point_v<T>) return static_cast<T>(value.real());
    else return static_cast<T>(value.integer());
  }
  static Value write(T number) {
    if constexpr (std::is_same_v<T, bool>) return Value::of_bool(number);
    else if constexpr (std::is_floating_point_v<T>) return Value::of_real(number);
    else if constexpr (std::is_enum_v<T>) return Value(Value::kOpaque);
    else return Value::of_int(static_cast<int64_t>(number));
  }
};

template <class T>
concept Text = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view> ||
    std::is_same_v<T, const char*>;

template <Text T>
struct Codec<T> {
  static T read(const Value& value) { return value.text().c_str(); }
  static Value write(const T& text) {
    if constexpr (std::is_pointer_v<T>) return Value(Value::kOpaque); // it may dangle
    else return Value::of_text(std::string(text));
  }
};

template <>
struct Codec<at::Tensor> {
  static at::Tensor read(const Value& value) { return value.tensor(); }
  static Value write(const at::Tensor& tensor) { return Value::of_tensor(tensor); }
};

template <>
struct Codec<at::Scalar> {
  static at::Scalar read(const Value& value) {
    return value.kind == Value::kReal ? at::Scalar(value.real()) : at::Scalar(value.integer());
  }
  static Value write(const at::Scalar& number) { return Value::of_real(number.toDouble()); }
};

template <>
struct Codec<at::IntArrayRef> {
  static at::IntArrayRef read(const Value& value) { return value.integers(); }
  static Value write(at::IntArrayRef) { return Value(Value::kOpaque); } // it may dangle
};

template <>
struct Codec<at::TensorList> {
  static at::TensorList read(const Value& value) { return value.tensors(); }
  static Value write(at::TensorList) { return Value(Value::kOpaque); }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::optional<T> read(const Value& value) {
    if (value.kind == Value::kNone) return std::nullopt;
    return torchparity::read<T>(value);
  }
  static Value write(const std::optional<T>& maybe) {
    return maybe ? torchparity::write(*maybe) : Value();
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::vector<T> read(const Value& value) {
    std::vector<T> list;
    for (size_t i = 0; i < value.size(); ++i) list.push_back(torchparity::read<T>(value.spread(i)));
    return list;
  }
  static Value write(const std::vector<T>& list) { return write_list(list); }
};

template <class T, size_t D>
struct Codec<std::array<T, D>> {
  static std::array<T, D> read(const Value& value) {
    std::array<T, D> list;
    for (size_t i = 0; i < D; ++i) list[i] = torchparity::read<T>(value.expecting(D).spread(i));
    return list;
  }
  static Value write(const std::array<T, D>& list) { return write_list(list); }
};

template <size_t D, class T>
struct Codec<torch::ExpandingArray<D, T>> {
  static torch::ExpandingArray<D, T> read(const Value& value) {
    return torchparity::read<std::array<T, D>>(value);
  }
  static Value write(const torch::ExpandingArray<D, T>& list) { return write_list(*list); }
};

template <size_t D, class T>
struct Codec<torch::ExpandingArrayWithOptionalElem<D, T>> {
  static torch::ExpandingArrayWithOptionalElem<D, T> read(const Value& value) {
    torch::ExpandingArrayWithOptionalElem<D, T> list(T{});
    *list = torchparity::read<std::array<std::optional<T>, D>>(value);
    return list;
  }
  static Value write(const torch::ExpandingArrayWithOptionalElem<D, T>& list) {
    return write_list(*list);
  }
};

template <class Tuple, class... T>
struct TupleCodec {
  static Tuple read(const Value& value) {
    value.expecting(sizeof...(T));
    size_t index = 0;
    return Tuple{torchparity::read<std::decay_t<T>>(value.at(index++))...};
  }
  static Value write(const Tuple& tuple) {
    return parts(tuple, std::index_sequence_for<T...>());
  }
  template <size_t... I>
  static Value parts(const Tuple& tuple, std::index_sequence<I...>) {
    Value list(Value::kList);
    (list.add(torchparity::write(std::get<I>(tuple))), ...);
    return list;
  }
};

template <class... T>
struct Codec<std::tuple<T...>> : TupleCodec<std::tuple<T...>, T...> {};

template <class A, class B>
struct Codec<std::pair<A, B>> : TupleCodec<std::pair<A, B>, A, B> {};

template <class T>
concept Map = std::is_same_v<typename T::key_type, std::string> &&
    requires(const T& map) { map.begin()->second; };

template <Map T>
struct Codec<T> {
  static T read(const Value& value) {
    if (value.kind != Value::kDict) value.refuse("a dict");
    T map;
    for (size_t i = 0; i < value.size(); ++i) {
      map.emplace(value.keys[i], torchparity::read<typename T::mapped_type>(value.at(i)));
    }
    return map;
  }
  static Value write(const T& map) {
    Value dict(Value::kDict);
    for (const auto& item : map) dict.set(item.first, torchparity::write(item.second));
    return dict;
  }
};

template <class Dict, class T>
struct DictCodec {
  static Dict read(const Value& value) {
    if (value.kind != Value::kDict) value.refuse("a dict");
    Dict map;
    for (size_t i = 0; i < value.size(); ++i) {
      map.insert(value.keys[i], torchparity::read<T>(value.at(i)));
    }
    return map;
  }
  static Value write(const Dict& map) {
    Value dict(Value::kDict);
    for (const auto& item : map) dict.set(item.key(), torchparity::write<T>(item.value()));
    return dict;
  }
};

template <class T>
struct Codec<torch::OrderedDict<std::string, T>>
    : DictCodec<torch::OrderedDict<std::string, T>, T> {};

template <class T>
struct Codec<c10::Dict<std::string, T>> : DictCodec<c10::Dict<std::string, T>, T> {};

// libtorch's enums, such as torch::kReflect, are empty structs inside variants.
template <class T>
concept Word = std::is_empty_v<T> &&
    requires(const T& word) { torch::enumtype::_compute_enum_name{}(word); };

template <class... T>
struct Codec<std::variant<T...>> {
  using Variant = std::variant<T...>;

  static Variant read(const Value& value) { return first_fit<T...>(value, ""); }
  static Value write(const Variant& variant) {
    Value value;
    (write_if(std::get_if<T>(&variant), value), ...);
    return value;
  }

  template <class Head, class... Tail>
  static Variant first_fit(const Value& value, std::string words) {
    if constexpr (Word<Head>) {
      std::string name = torch::enumtype::_compute_enum_name{}(Head());
      if (spells(value, name)) return Variant(std::in_place_type<Head>);
      words += (words.empty() ? "" : ", ") + name;
    } else if (Text<Head> == (value.kind == Value::kText)) {
      return Variant(std::in_place_type<Head>, torchparity::read<Head>(value));
    }
    if constexpr (sizeof...(Tail) > 0) return first_fit<Tail...>(value, words);
    else value.refuse("one of " + words);
  }

  template <class Held>
  static void write_if(const Held* held, Value& value) {
    if (!held) return;
    if constexpr (Word<Held>) value = Value::of_text(torch::enumtype::_compute_enum_name{}(*held));
    else value = torchparity::write(*held);
  }
};

template <class T>
concept Holder = std::is_base_of_v<torch::detail::ModuleHolderIndicator, T>;

template <Holder T>
struct Codec<T> {
  static T read(const Value& recipe) {
    auto module = std::dynamic_pointer_cast<typename T::ContainedType>(build(recipe));
    if (!module) unsupported(typeid(Tag<T>));
    return T(module);
  }
  static Value write(const T& holder) {
    return Value::of_module(holder.is_empty() ? nullptr : holder.get());
  }
};

template <class T>
  requires std::is_convertible_v<T*, const Module*>
struct Codec<std::shared_ptr<T>> {
  static std::shared_ptr<T> read(const Value&) { unsupported(typeid(Tag<T>)); }
  static Value write(const std::shared_ptr<T>& module) { return Value::of_module(module.get()); }
};

} // namespace torchparity
