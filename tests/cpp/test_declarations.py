import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchparity.cpp import wire
from torchparity.cpp.arguments import Construction, for_forward
from torchparity.cpp.declarations import Declarations
from torchparity.cpp.errors import CppMisfit, first_error
from torchparity.cpp.tokens import UNKNOWN, literal

SOURCE = """
#define BRACE { \\
    struct Hidden {};
namespace a::b { namespace {
template <class T, int N = 3> struct Generic : torch::nn::Module { T forward(T x); };
struct Options {
  Options(int64_t in, int64_t out = 2) : in_{in}, out_{out} {}
  TORCH_ARG(int64_t, in);
  TORCH_ARG(int64_t, out);
  TORCH_ARG(double, eps) = 1e-5;  // }
};
class EXPORT NetImpl final : public Generic<float>, private Other {
 public:
  NetImpl(const NetImpl&) = default;
  explicit NetImpl(const Options& options, std::string name = "}\\"");
  [[nodiscard]] auto forward(Tensor x, std::map<int, int> m = {}, unsigned n = 1'000) const -> int {
    if (n < 2) { return R"x(})x"; }
  }
 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, AnyValue(Tensor())})
  nn::Linear first{nullptr}, second = nullptr;
  static int count;
  struct Inner { int depth; };
};
TORCH_MODULE(Net);
}}
"""
KNOWN = Declarations().read(SOURCE)


def test_a_class_is_read_through_its_holder():
    net = KNOWN.find("b::Net")
    assert (net.qualified, net.namespaces, net.line) == ("a::b::NetImpl", ("a", "b", ""), 12)
    assert [c.name for c in KNOWN.classes] == ["Generic", "Options", "NetImpl", "Inner"]
    assert [field.name for field in net.fields] == ["first", "second"]
    assert [[p.name for p in each] for each in net.constructors] == [["options", "name"]]
    assert [(p.name, p.default) for p in net.forwards[0]] == [
        ("x", None),
        ("m", "{}"),
        ("n", "1'000"),
    ]
    assert [c.name for c in KNOWN.lineage(net)] == ["NetImpl", "Generic"]
    assert KNOWN.find("Options").required == ["in"] and KNOWN.find("c::Net") is None


WORDS = [*"{}()[]<>;,:=\"'\\#\n", "::", "struct", "class", "namespace", "template", "using", "A"]
WORDS += ["typedef", "TORCH_ARG", "TORCH_MODULE", "forward", "public", "/*", "*/", "//", "extern"]


@given(st.lists(st.sampled_from(WORDS), max_size=30), st.integers(0, len(SOURCE)))
def test_broken_source_is_left_for_the_compiler_to_explain(words, cut):
    found = Declarations().read(SOURCE[:cut] + " ".join(words) + SOURCE[cut:])
    assert all(cls.name.isidentifier() and found.lineage(cls) for cls in found.classes)


@given(st.sampled_from([" ", "\n", " /* } */ ", " // {\n", "\n#pragma { \n"]))
def test_spacing_and_comments_change_nothing(gap):
    source = "namespace n { struct A : B { A ( int x = 2 ) ; double y = 1.5 , z ; } ; }"
    (plain,), (spaced,) = (
        Declarations().read(s).classes for s in (source, source.replace(" ", gap))
    )
    assert (plain.fields, plain.constructors) == (spaced.fields, spaced.constructors)
    assert [field.name for field in plain.fields] == ["y", "z"]


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(), st.text())
def test_literals(number, whole, text):
    assert (literal(f"{number!r}f"), literal(f"{whole}LL")) == (number, whole)
    literal(text)  # whatever it is, it is not run and raises nothing


def test_a_hexadecimal_digit_is_not_a_suffix():
    texts = "0x1F", "0x1FFFull", "1'000", "'0'"
    assert [literal(text) for text in texts] == [31, 8191, 1000, UNKNOWN]


def test_values_are_data_and_never_source():
    construction = Construction(KNOWN, lambda name: 7 if name == "in" else UNKNOWN)
    source = construction.of(KNOWN.find("Net"), {"eps": 0.5, "name": '"); abort('})
    assert construction.values == [7, {"eps": 0.5}, '"); abort('] and "abort" not in source
    assert construction.of(KNOWN.find("Net"), {"depth": 1}) is None


def test_a_plain_struct_of_settings_is_filled_from_the_model():
    known = Declarations().read("struct C { int depth; int heads = 2; }; struct N { N(C c); };")
    construction = Construction(known, {"depth": 3, "heads": 4}.get)
    assert construction.of(known.find("N"), []) and construction.values == [{"depth": 3}]


def test_keywords_find_their_places():
    def forward(x, mask=None, flag=True, extra=3):
        pass

    (cls,) = (
        Declarations()
        .read("struct A { T forward(T x, T m, bool flag = false, T e = {}); };")
        .classes
    )
    assert for_forward(forward, cls.forwards, [1], {}) == [1, None]
    assert for_forward(forward, cls.forwards, [1], {"extra": 2, "mask": 5}) == [1, 5, False, 2]
    short = [cls.forwards[0][:1]]
    assert for_forward(forward, short, [1, None], {"flag": True}) == [1]
    with pytest.raises(CppMisfit, match="no parameter for flag"):
        for_forward(forward, short, [1], {"flag": False})


PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)
NESTED = st.recursive(PLAIN | st.text(), lambda s: st.lists(s) | st.dictionaries(st.text(), s))


def sent(value):
    return wire.Reader(io.BytesIO(b"".join(wire.encoded(value)))).value()


@given(NESTED)
def test_values_cross_the_wire(value):
    assert sent(value) == value


@given(
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.bool, torch.int16, torch.bfloat16, torch.float64, torch.complex64]),
)
def test_tensors_keep_their_strides_and_aliases(shape, dtype):
    tensor = (torch.rand(*shape[::-1], 2) * 2).to(dtype)[..., 1].permute([*range(len(shape))][::-1])
    first, second = sent([tensor, tensor])
    assert first is second and first.equal(tensor) and first.stride() == tensor.stride()


def test_an_error_in_a_template_is_shown_at_the_users_line(tmp_path):
    output = (
        f"In file included from {tmp_path}/a.h:3:\n"
        f"{tmp_path}/a.h: In instantiation of 'f<T>':\n"
        "/home/net.cpp:12:5:   required from here\n"
        f"{tmp_path}/a.h:9:1: error: no match\n"
        "/home/net.cpp:40:1: error: a later one\n"
    )
    assert str(first_error(output, (tmp_path,), "net.cpp")) == "net.cpp:12: no match"
