// The ops that only the kernels of the kernel form hold, for what upstream's dialects cannot say.
include "compiler/ir/dialect.td"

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
