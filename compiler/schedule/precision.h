// What a user lets the compiler narrow. By default that is nothing.
#pragma once

#include <cstdint>
#include <string>

namespace tegula {

struct Precision {
  /// 8 or 4, to store weights as integers of so many bits. 0 leaves them as they are.
  int64_t weightBits = 0;
  /// Whether a product with integer weights may quantize its other factor.
  bool allowsInt8Activations = false;
  /// Whether a product of f32 may round its factors so, where that is faster.
  bool allowsBf16 = false;
  bool allowsTf32 = false;

  bool quantizes() const { return weightBits != 0 || allowsInt8Activations; }

  /// The flags that ask for this, each after a space.
  std::string flags() const {
    return (weightBits != 0 ? " --quantize=int" + std::to_string(weightBits) : "") +
           (allowsInt8Activations ? " --allow-int8-activations" : "") +
           (allowsBf16 ? " --allow-bf16" : "") + (allowsTf32 ? " --allow-tf32" : "");
  }
};

} // namespace tegula
