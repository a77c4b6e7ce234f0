// The ops that only the kernels of the kernel form hold, for what upstream's dialects cannot say.
include "compiler/ir/dialect/dialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Tg_TileMatmulOp : Tg_Op<"tile_matmul", [AllTypesMatch<["sums", "left", "right"]>,
                                            MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "adds the product of two matrices in memory to a third";
  let description = [{
    Each matrix is a buffer, the offset of its first element and its strides, all in elements.
    `sums` and `right` are contiguous along their columns.
  }];
  let arguments = (ins AnyMemRef:$sums, Index:$sums_offset, Index:$sums_row_stride,
                       AnyMemRef:$left, Index:$left_offset, Index:$left_row_stride,
                       Index:$left_step_stride,
                       AnyMemRef:$right, Index:$right_offset, Index:$right_step_stride,
                       Index:$rows, Index:$columns, Index:$steps);
  let assemblyFormat = [{
    $sums `[` $sums_offset `,` $sums_row_stride `]` `plus`
    $left `[` $left_offset `,` $left_row_stride `,` $left_step_stride `]` `times`
    $right `[` $right_offset `,` $right_step_stride `]`
    `sizes` `(` $rows `,` $columns `,` $steps `)` attr-dict `:` type($sums)
  }];
}

def Tg_IntrinsicOp : Tg_Op<"intrinsic", [Pure]> {
  let summary = "one instruction of a CPU, by LLVM's name, and the feature that it needs";
  let arguments = (ins StrAttr:$intrinsic, StrAttr:$feature,
                       Variadic<AnyVectorOfNonZeroRank>:$inputs);
  let results = (outs AnyVectorOfNonZeroRank:$result);
  let assemblyFormat = [{
    $intrinsic `(` $inputs `)` `needs` $feature attr-dict `:` functional-type($inputs, $result)
  }];
}

// A kernel for a GPU is written for one thread of a workgroup.

def Tg_ThreadOp : Tg_Op<"thread", [Pure]> {
  let summary = "the number of this thread in its workgroup";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Tg_SharedMemoryOp : Tg_Op<"shared_memory"> {
  let summary = "an array that the threads of a workgroup share, of undefined content";
  let arguments = (ins I64Attr:$count);
  let results = (outs Res<AnyMemRef, "", [MemAlloc]>:$result);
  let assemblyFormat = "$count attr-dict `:` type($result)";
}

def Tg_BarrierOp : Tg_Op<"barrier"> {
  let summary = "waits for all threads of the workgroup, and shows what they have stored";
  let assemblyFormat = "attr-dict";
}

def Tg_ShuffleOp : Tg_Op<"shuffle"> {
  let summary = "the value of the thread whose number is this one's xor `distance`";
  let arguments = (ins I32:$value, I64Attr:$distance);
  let results = (outs I32:$result);
  let assemblyFormat = "$value `by` $distance attr-dict";
}

def Tg_LoadWordsOp : Tg_Op<"load_words", [
    PredOpTrait<"it gives 1, 2 or 4 words",
                CPred<"llvm::is_contained({1U, 2U, 4U}, $_op.getNumResults())">>]> {
  let summary = "4, 8 or 16 bytes of global memory, whose address is a multiple of their size";
  let description = [{ The offset counts elements. }];
  let arguments = (ins Arg<AnyMemRef, "", [MemRead]>:$buffer, Index:$offset);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = "$buffer `[` $offset `]` attr-dict `:` type($buffer) `->` type($words)";
}

def Tg_WidenHalfOp : Tg_Op<"widen_half", [Pure]> {
  let summary = "the f16 in the low bits of a word, by Vulkan's instruction where that is exact";
  let description = [{ `otherwise` is the same number, computed for any other device. }];
  let arguments = (ins I32:$word, F32:$otherwise);
  let results = (outs F32:$result);
  let assemblyFormat = "$word `else` $otherwise attr-dict";
}

// These are for Vulkan's cooperative matrices, and all threads of the workgroup must reach each.
// Sizes follow format/cooperative_matrices.h. A buffer is of i32, in shared memory. Its length, and
// offsets and strides, count those, and are multiples of 4.

def Tg_MatrixSumsOp : Tg_Op<"matrix_sums"> {
  let summary = "a block of sums that are zero, which only the next two ops can reach";
  let arguments = (ins I32Attr:$rows, I32Attr:$columns);
  let results = (outs AnyMemRef:$result);
  let assemblyFormat = "$rows `by` $columns attr-dict `:` type($result)";
}

def Tg_MultiplyMatricesOp : Tg_Op<"multiply_matrices"> {
  let summary = "sums up the product of two matrices of f16, and adds that to the block";
  let description = [{ The left one starts the buffer. Unless transposed, they are row-major. }];
  let arguments = (ins AnyMemRef:$sums, AnyMemRef:$buffer, I32Attr:$depth,
                       I32Attr:$left_stride, UnitAttr:$left_transposed,
                       I32Attr:$right_offset, I32Attr:$right_stride, UnitAttr:$right_transposed);
  let assemblyFormat = "$sums `plus` $buffer attr-dict `:` type($sums) `,` type($buffer)";
}

def Tg_StoreMatricesOp : Tg_Op<"store_matrices"> {
  let summary = "stores one band of the block's rows at the start of a buffer";
  let arguments = (ins AnyMemRef:$sums, AnyMemRef:$buffer, I32Attr:$band, I32Attr:$stride);
  let assemblyFormat = "$sums `to` $buffer attr-dict `:` type($sums) `,` type($buffer)";
}

// These are for CUDA alone. Offsets count elements.

def Tg_DotBytesOp : Tg_Op<"dot_bytes", [Pure]> {
  let summary = "a sum, plus the products of four numbers and the bytes of `right`";
  let description = [{ The numbers are the bytes of `left`, or the halves of it and of `more`. }];
  let arguments = (ins I32:$sum, I32:$left, Optional<I32>:$more, I32:$right,
                       UnitAttr:$left_unsigned, UnitAttr:$right_unsigned);
  let results = (outs I32:$result);
  let assemblyFormat = "$sum `plus` $left (`,` $more^)? `times` $right attr-dict";
}

def Tg_PermuteBytesOp : Tg_Op<"permute_bytes", [Pure]> {
  let summary = "four of eight bytes, by the lowest four nibbles of `choices`, each below 8";
  let arguments = (ins I32:$low, I32:$high, I32:$choices);
  let results = (outs I32:$result);
  let assemblyFormat = "$low `,` $high `by` $choices attr-dict";
}

def Tg_MmaBytesOp : Tg_Op<"mma_bytes", [AttrSizedOperandSegments]> {
  let summary = "as `tg.mma`, for factors that are bytes, and sums that wrap around";
  let arguments = (ins Variadic<I32>:$left, Variadic<I32>:$right, Variadic<I32>:$sums,
                       UnitAttr:$left_unsigned, UnitAttr:$right_unsigned);
  let results = (outs Variadic<I32>:$results);
  let assemblyFormat = [{
    `(` $sums `)` `plus` `(` $left `)` `times` `(` $right `)` attr-dict `->` type($results)
  }];
}

def Tg_CopyAsyncOp : Tg_Op<"copy_async", [AllTypesMatch<["to", "from"]>]> {
  let summary = "starts to copy 16 aligned bytes to shared memory";
  let description = [{ With `read_bytes` it reads only so many, and the others become zeros. }];
  let arguments = (ins AnyMemRef:$to, Index:$to_offset, AnyMemRef:$from, Index:$from_offset,
                       Optional<Index>:$read_bytes);
  let assemblyFormat = [{
    $from `[` $from_offset `]` (`reading` $read_bytes^)? `to` $to `[` $to_offset `]` attr-dict
    `:` type($to)
  }];
}

def Tg_AwaitCopiesOp : Tg_Op<"await_copies"> {
  let summary = "ends a group of this thread's copies, and waits for all but the last few groups";
  let arguments = (ins I64Attr:$pending);
  let assemblyFormat = "`but` $pending attr-dict";
}

def Tg_RoundPairOp : Tg_Op<"round_pair", [Pure]> {
  let summary = "two numbers rounded to f16 or bf16, as the lower and upper half of a word";
  let arguments = (ins TypeAttr:$half_type, F32:$lower, F32:$upper);
  let results = (outs I32:$result);
  let assemblyFormat = "$lower `,` $upper `to` $half_type attr-dict";
}

def Tg_QuickExp2Op : Tg_Op<"quick_exp2", [Pure]> {
  let summary = "a power of 2 within 2 ULP, or zero if that is denormal";
  let arguments = (ins F32:$exponent);
  let results = (outs F32:$result);
  let assemblyFormat = "$exponent attr-dict";
}

def Tg_QuickReciprocalOp : Tg_Op<"quick_reciprocal", [Pure]> {
  let summary = "a reciprocal within 1 ULP, with denormals taken as zeros";
  let arguments = (ins F32:$divisor);
  let results = (outs F32:$result);
  let assemblyFormat = "$divisor attr-dict";
}

def Tg_LoadMatricesOp : Tg_Op<"load_matrices"> {
  let summary = "four 8x8 matrices of 16 bits from shared memory, as PTX's ldmatrix deals them out";
  let arguments = (ins AnyMemRef:$buffer, Index:$offset, UnitAttr:$transposed);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = [{
    $buffer `[` $offset `]` (`transposed` $transposed^)? attr-dict `:` type($buffer) `->` type($words)
  }];
}

def Tg_MmaOp : Tg_Op<"mma", [AttrSizedOperandSegments]> {
  let summary = "a warp's 16x8 sums, plus a product that is 32 bytes deep, as PTX's mma has them";
  let description = [{ `factor_type` is f16, bf16, or f32 to be rounded to TF32. }];
  let arguments = (ins TypeAttr:$factor_type, Variadic<I32>:$left, Variadic<I32>:$right,
                       Variadic<F32>:$sums);
  let results = (outs Variadic<F32>:$results);
  let assemblyFormat = [{
    `(` $sums `)` `plus` `(` $left `)` `times` `(` $right `)` `in` $factor_type attr-dict
    `->` type($results)
  }];
}
