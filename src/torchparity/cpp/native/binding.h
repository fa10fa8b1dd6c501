// Calling the constructor and forward of a class, and visiting its members, whatever their types.
#pragma once

#include "codec.h"

namespace torchparity {

template <class T>
T& lvalue(T&& temporary) {
  return temporary;
}

template <class P>
using Plain = std::remove_cvref_t<P>;

template <class... P>
struct Parameters {};

template <class R, class C, class... P>
Parameters<P...> parameters_of(R (C::*)(P...));
template <class R, class C, class... P>
Parameters<P...> parameters_of(R (C::*)(P...) const);
template <class R, class... P>
Parameters<P...> parameters_of(R (*)(P...));

template <class T, class... P, size_t... I>
Value forward_with(T& module, const Value& arguments, Parameters<P...>, std::index_sequence<I...>) {
  if constexpr (std::is_void_v<decltype(module.forward(std::declval<P>()...))>) {
    module.forward(static_cast<P&&>(lvalue(torchparity::read<Plain<P>>(arguments.at(I))))...);
    return Value();
  } else {
    return torchparity::write(
        module.forward(static_cast<P&&>(lvalue(torchparity::read<Plain<P>>(arguments.at(I))))...));
  }
}

// Calls with as many parameters as there are arguments, so that C++ supplies its own defaults.
template <class T, class... Taken, class... Rest>
Value forward_some(
    T& module, const Value& arguments, Parameters<Taken...> taken, Parameters<Rest...>) {
  if constexpr (requires { module.forward(std::declval<Taken>()...); }) {
    if (arguments.size() == sizeof...(Taken)) {
      return forward_with(module, arguments, taken, std::index_sequence_for<Taken...>());
    }
  }
  if constexpr (sizeof...(Rest) == 0) {
    wrong_count(arguments.size());
  } else {
    return [&]<class Next, class... After>(Parameters<Next, After...>) {
      return forward_some(module, arguments, Parameters<Taken..., Next>(), Parameters<After...>());
    }(Parameters<Rest...>());
  }
}

template <class T>
concept HasOneForward = requires { parameters_of(&T::forward); };

// An overloaded or templated forward has no one signature. `Guess` is the one to try.
template <class T, class Guess>
Value forward_of(void* object, const Value& arguments) {
  T& module = *static_cast<T*>(object);
  if constexpr (HasOneForward<T>) {
    return forward_some(module, arguments, Parameters<>(), decltype(parameters_of(&T::forward))());
  } else {
    return Guess::forward(module, arguments);
  }
}

// Tries each signature in turn, until one takes the arguments.
template <class... Signature>
struct Overloads {
  template <class T>
  static Value forward(T& module, const Value& arguments) {
    return first_fit<T, Signature...>(module, arguments);
  }

  template <class T, class Head, class... Tail>
  static Value first_fit(T& module, const Value& arguments) {
    if constexpr (sizeof...(Tail) > 0) {
      try {
        return forward_some(module, arguments, Parameters<>(), Head());
      } catch (const Misfit&) {
        return first_fit<T, Tail...>(module, arguments);
      }
    } else {
      return forward_some(module, arguments, Parameters<>(), Head());
    }
  }
};

template <class T>
T read_option(const char* name, const Value& value) {
  try {
    return torchparity::read<T>(value);
  } catch (const Misfit& misfit) {
    blame_option(name, misfit);
  }
}

template <class T>
void visit_field(Fields& fields, const char* name, T& member) {
  if (!fields.given) {
    fields.shown.set(name, torchparity::write(member));
  } else if (const Value* value = fields.given->find(name)) {
    if constexpr (std::is_move_assignable_v<T>) member = read_option<T>(name, *value);
    else unsupported(typeid(Tag<T>));
  }
}

// A member that the preprocessor left out is passed over. A module's members are only shown.
#define TORCHPARITY_FIELD(name, member)                                    \
  if constexpr (requires { &T::member; }) {                                \
    if constexpr (std::is_polymorphic_v<T>) {                              \
      fields.shown.set(name, ::torchparity::write(object.member));         \
    } else {                                                               \
      ::torchparity::visit_field(fields, name, object.member);             \
    }                                                                      \
  }

template <class T>
T with_fields(T object, const Value& given) {
  set_fields(typeid(Tag<T>), &object, given);
  return object;
}

template <class T>
constexpr bool kExpanding = false;
template <size_t D, class T>
constexpr bool kExpanding<torch::ExpandingArray<D, T>> = true;
template <class T>
constexpr bool kVariant = false;
template <class... T>
constexpr bool kVariant<std::variant<T...>> = true;
template <class T>
constexpr bool kSequence = kExpanding<T> || std::is_same_v<T, at::IntArrayRef> ||
    requires { std::tuple_size<T>::value; };
template <class T>
constexpr bool kSequence<std::vector<T>> = true;

// A constructor argument. It becomes only types of its own kind, so that overloads still resolve.
template <Value::Kind kind>
struct Given {
  const Value& value;

  template <class T>
    requires(kind == Value::kText ? Text<T> || kVariant<T>
             : kind == Value::kList ? kSequence<T>
             : kind == Value::kDict ? Map<T>
             : Number<T> || kExpanding<T> || std::is_same_v<T, std::vector<int64_t>>)
  operator T() const {
    return torchparity::read<T>(value);
  }
};

template <class T>
struct Unheld {
  using type = T;
};
template <Holder T>
struct Unheld<T> {
  using type = typename T::ContainedType;
};

} // namespace torchparity
