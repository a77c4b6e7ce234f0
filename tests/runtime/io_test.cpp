#include "runtime/io/compare.h"
#include "runtime/io/element_text.h"
#include "runtime/io/float_codec.h"
#include "runtime/io/read_values.h"
#include "runtime/io/tensor_text.h"
#include "runtime/io/write_results.h"
#include "tests/runtime/expectations.h"

#include <cmath>

namespace tegula::runtime {
namespace {

using Tokens = std::vector<std::string>;
using enum ElementType;

Result<std::vector<Tensor>> readTensors(const Tokens &tokens, std::optional<TensorType> type = {}) {
  auto slotAt = [&](size_t index) { return ValueSlot{concat("value ", index), type}; };
  TEGULA_ASSIGN(std::vector<Value> values, findValues(tokens, slotAt));
  std::vector<Tensor> tensors;
  for (const Value &value : values) {
    TEGULA_ASSIGN(Tensor tensor, value.load());
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

/// The values as they are printed, or else the message.
std::string shown(const Tokens &tokens, std::optional<TensorType> type = {}) {
  Result<std::vector<Tensor>> tensors = readTensors(tokens, std::move(type));
  if (!tensors.ok())
    return tensors.status().message();
  std::string text;
  for (const Tensor &tensor : *tensors)
    text += (text.empty() ? "" : "; ") + formatTensor(tensor.view());
  return text;
}

std::string npyWith(const std::string &header, std::string_view data) {
  return concat("\x93NUMPY\1", '\0', static_cast<char>(header.size()), '\0', header, data);
}

TEST(Floats, OfEveryNarrowTypeSurviveBeingPrintedAndRead) {
  for (const format::ElementInfo &info : format::allElementTypes()) {
    if (info.kind != format::ElementKind::Float || info.bits > 16)
      continue;
    for (uint32_t code = 0; code < (1U << info.bits); code += info.bits == 16 ? 7 : 1) {
      uint32_t again = 0;
      std::string text = formatElement(info.type, reinterpret_cast<std::byte *>(&code));
      ASSERT_TRUE(succeeds(parseElement(info.type, text, reinterpret_cast<std::byte *>(&again))));
      if (text == "nan")
        ASSERT_TRUE(std::isnan(loadFloat(info.type, reinterpret_cast<std::byte *>(&again))));
      else
        ASSERT_EQ(again, code) << info.name << " " << text;
    }
  }
}

TEST(Floats, HaveTheirPublishedLargestValues) {
  for (auto [type, largest] : std::to_array<std::pair<ElementType, double>>({
           {F4E2M1FN, 6},
           {F6E2M3FN, 7.5},
           {F6E3M2FN, 28},
           {F8E3M4, 15.5},
           {F8E4M3, 240},
           {F8E4M3FN, 448},
           {F8E4M3FNUZ, 240},
           {F8E4M3B11FNUZ, 30},
           {F8E5M2, 57344},
           {F8E5M2FNUZ, 57344},
           {F8E8M0FNU, 0x1p127},
           {F16, 65504},
           {BF16, 0x1.fep127},
       })) {
    std::array<std::byte, 2> element;
    ASSERT_TRUE(storeFloat(type, largest, element.data()));
    EXPECT_EQ(loadFloat(type, element.data()), largest);
    EXPECT_FALSE(storeFloat(type, largest * (1 + epsilonOf(type)), element.data()));
  }
}

TEST(Values, AreReadInEverySpelling) {
  for (auto [text, expected] : std::to_array<std::pair<const char *, const char *>>({
           {"2x2xf32=1,2,3,4", "2x2xf32=[1 2][3 4]"},
           {"2x2xf32=[[1., +2], [.5, -675e-2]]", "2x2xf32=[1 2][0.5 -6.75]"},
           {"2x1x2xi32=7", "2x1x2xi32=[[7 7]][[7 7]]"},
           {"2xf64", "2xf64=0 0"},
           {"2xi8=", "2xi8=0 0"},
           {"0x3xf32=1", "0x3xf32="},
           {"f32=0.1", "f32=0.1"},
           {"4xf32=NaN -INF 1e-50 -1e-999", "4xf32=nan -inf 0 -0"},
           {"2xf16=2049 2051", "2xf16=2048 2052"},
           {"2xi64=9007199254740993 -9223372036854775808",
            "2xi64=9007199254740993 -9223372036854775808"},
           {"ui64=0xffffffffffffffff", "ui64=18446744073709551615"},
           {"2xsi4=-8 7", "2xi4=-8 7"},
           {"3xi1=true 0 1", "3xi1=1 0 1"},
           {"2xcomplex<f32>=(1,2) (3,-4)", "2xcomplex<f32>=(1,2) (3,-4)"},
           {"2xcomplex<f64>=5", "2xcomplex<f64>=(5,0) (5,0)"},
       }))
    EXPECT_EQ(shown({text}), expected);
}

TEST(Values, AreRefusedWithAReason) {
  for (auto [text, reason] : std::to_array<std::pair<const char *, const char *>>({
           {"i8=128", "out of the range of i8"},
           {"ui8=-1", "out of the range"},
           {"i1=2", "out of the range"},
           {"ui64=18446744073709551616", "out of the range"},
           {"f32=1e39", "out of the range"},
           {"f64=1e999", "out of the range"},
           {"f8E4M3FN=inf", "out of the range"},
           {"f4E2M1FN=nan", "out of the range"},
           {"f8E8M0FNU=0", "out of the range"},
           {"i32=1.5", "expected an integer, found '1.5'"},
           {"i32=-+5", "expected an integer, found '-+5'"},
           {"f32=6x", "expected a number, found '6x'"},
           {"3xf32=1,2", "expected 3 values for 3xf32, got 2"},
           {"2xf32=[[1 2]", "no partner"},
           {"x.npy", "@file.npy, found 'x.npy'"},
           {"-2xf32", "found '-2xf32'"},
           {"4294967296x4294967296xf32", "too large"},
           {"99999999999999999999xf32", "too large"},
       }))
    EXPECT_TRUE(fails(readTensors({text}), reason)) << text;
}

TEST(Values, BeyondADoubleAreToldByTheirDigitsAndExponentTogether) {
  std::string zeros(400, '0');
  EXPECT_TRUE(fails(readTensors({"f64=1" + zeros + "e-5"}), "out of the range"));
  EXPECT_TRUE(fails(readTensors({"f64=0.1e+9" + zeros}), "out of the range"));
  EXPECT_EQ(shown({"f64=-0." + zeros + "1", "f64=0." + zeros + "1e5", "f64=1e-9" + zeros}),
            "f64=-0; f64=0; f64=0");
}

TEST(Values, ArePrintedUpToALimit) {
  EXPECT_EQ(formatTensor(valueOf(readTensors({"2x2xi8=1,2,3,4"}))[0].view(), 3),
            "2x2xi8=[1 2][3...");
}

using ValueFiles = FolderTest;

TEST_F(ValueFiles, HoldEveryElementType) {
  for (const format::ElementInfo &info : format::allElementTypes()) {
    std::string text = concat("2x3x", info.name, "=1");
    std::vector<Tensor> tensors = valueOf(readTensors({text}));
    std::vector views(2, tensors[0].view());
    ASSERT_TRUE(succeeds(writeResults(views, Tokens{"@" + path("a.npy"), "@" + path("a.bin")})));

    EXPECT_EQ(read("a.npy").size(), 128 + 6 * info.sizeBytes());
    EXPECT_EQ(shown({"@" + path("a.npy")}, TensorType{info.type, {}}), shown({text}));
    EXPECT_EQ(shown({concat("2x3x", info.name, "=@", path("a.bin"))}), shown({text}));
  }
}

TEST_F(ValueFiles, HoldSeveralArrays) {
  std::vector<Tensor> tensors = valueOf(readTensors({"3xi8=1", "f64=2", "0xi32"}));
  std::vector views = {tensors[0].view(), tensors[1].view(), tensors[2].view()};
  std::string file = path("a.npy");
  ASSERT_TRUE(succeeds(writeResults(views, Tokens{"@" + file, "+" + path("./a.npy"), ""})));
  ASSERT_TRUE(succeeds(writeResults(views, Tokens{"", "", "+" + file})));

  EXPECT_EQ(shown({"*" + file}), "3xi8=1 1 1; f64=2; 0xi32=");
  EXPECT_EQ(shown({"@" + file, "+" + file, "@" + file}), "3xi8=1 1 1; f64=2; 3xi8=1 1 1");
  EXPECT_TRUE(
      fails(readTensors({"*" + file, "+" + file}), "value 3: " + file + ": it has no more"));

  // The f64 lies at an odd offset in the file.
  EXPECT_TRUE(isAligned(valueOf(readTensors({"*" + file}))[1].view().data, 8));
}

TEST_F(ValueFiles, AreAllKeptIfOneCannotBeWritten) {
  std::vector<Tensor> tensors = valueOf(readTensors({"i8=1"}));
  std::vector views(2, tensors[0].view());
  Tokens outputs = {"@" + write("kept", "earlier"), "@" + path("absent/file")};
  EXPECT_TRUE(fails(writeResults(views, outputs), "absent/file"));
  EXPECT_EQ(read("kept"), "earlier");
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(ValueFiles, AreAppendedOnlyToWholeArrays) {
  std::vector<Tensor> tensors = valueOf(readTensors({"i8=1"}));
  std::vector views(1, tensors[0].view());
  for (const std::string &earlier : Tokens{"notes", npyHeader(F32, {})}) {
    EXPECT_TRUE(fails(writeResults(views, Tokens{"+" + write("a.npy", earlier)}), "cannot append"));
    EXPECT_EQ(read("a.npy"), earlier);
  }
}

TEST_F(ValueFiles, MayBeColumnMajorAndBigEndian) {
  std::string data;
  for (char value : {1, 4, 2, 5, 3, 6})
    data += concat('\0', value);
  write("a.npy", npyWith("{\"shape\": (2L,1,3), 'fortran_order': True, 'descr': '>i2'}\n", data));
  EXPECT_EQ(shown({"@" + path("a.npy")}), "2x1x3xi16=[[1 2 3]][[4 5 6]]");
}

TEST_F(ValueFiles, HaveTheirSpareBitsCleared) {
  std::string file = write("a.bin", "\xfe\x01");
  EXPECT_EQ(textOf(valueOf(readTensors({"2xi4=@" + file}))[0].view().bytes()), "\x0e\x01");
  EXPECT_EQ(textOf(valueOf(readTensors({"2xi1=@" + file}))[0].view().bytes()), "\x01\x01");
  EXPECT_TRUE(fails(readTensors({"3xi8=@" + file}), "expected 3 bytes of raw 3xi8, found 2"));
}

TEST_F(ValueFiles, AreRefusedWithAReason) {
  for (auto [fields, reason] : std::to_array<std::pair<const char *, const char *>>({
           {"'descr': '<f4', 'shape': (2,)", "expected 8 bytes of 2xf32, found 4"},
           {"'descr': '<f4', 'shape': (-1, -1)", "negative"},
           {"'descr': '<f4', 'shape': (4611686018427387905,)", "too large"},
           {"'descr': '<f4', 'shape': ((1,),)", "malformed"},
           {"'descr': '<f4'", "malformed"},
           {"'descr': '|O', 'shape': ()", "pickled"},
           {"'descr': '<U1', 'shape': ()", "'U1' is not supported"},
           {"'descr': '|V1', 'shape': ()", "ml_dtypes"},
           {"'descr': [('a', '<f4')], 'shape': ()", "records"},
       })) {
    write("a.npy", npyWith(concat("{'fortran_order': False, ", fields, "}"), "1234"));
    EXPECT_TRUE(fails(readTensors({"@" + path("a.npy")}), reason)) << fields;
  }
}

TEST(Npy, IsRefusedAtEveryShorterLength) {
  std::string file = npyHeader(I16, std::vector<int64_t>{2}) + "1234";
  for (size_t size = 0; size <= file.size(); ++size) {
    Bytes bytes = bytesOf(file).first(size);
    EXPECT_EQ(readNpy(bytes).ok(), size == file.size());
  }
}

Status compare(const std::string &got, const std::string &expected, Tolerance tolerance = {}) {
  std::vector<Tensor> tensors = valueOf(readTensors({got, expected}));
  return compareTensors(tensors[0].view(), tensors[1].view(), tolerance);
}

TEST(Comparison, PassesWithinTheTolerance) {
  EXPECT_TRUE(succeeds(compare("4xf32=0.00009 1000.005 nan inf", "4xf32=0 1000 nan inf")));
  EXPECT_TRUE(succeeds(compare("bf16=129", "bf16=128")));
  EXPECT_TRUE(succeeds(compare("f32=11", "f32=10", {.absolute = 0, .relative = 0.1})));
  EXPECT_TRUE(succeeds(compare("i8=3", "i8=4", {.absolute = 1, .relative = 0})));
}

TEST(Comparison, NamesTheFirstDifference) {
  constexpr StatusCode kFailed = StatusCode::ComparisonFailed;
  EXPECT_TRUE(fails(compare("2x2xf32=0 0 1 2", "2x2xf32"),
                    "at [1, 0] expected 0, got 1 (2 of 4 differ)", kFailed));
  EXPECT_TRUE(fails(compare("f32=1", "f32=nan"), "expected nan", kFailed));
  EXPECT_TRUE(fails(compare("f32=1", "f32=inf"), "expected inf", kFailed));
  EXPECT_TRUE(fails(compare("i64=9007199254740993", "i64=9007199254740992"), "differ", kFailed));
  EXPECT_TRUE(fails(compare("complex<f32>=1 2", "complex<f32>=1 3"), "got (1,2)", kFailed));
  EXPECT_TRUE(fails(compare("2xf32", "2xi32"), "expected 2xi32, got 2xf32", kFailed));
}

} // namespace
} // namespace tegula::runtime
