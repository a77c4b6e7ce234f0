// The ops of kernels for `cuda:sm_90a`. A *warpgroup* is four neighbouring warps, which multiply
// together. Offsets count elements.
include "compiler/ir/dialect/dialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

def Tg_WarpgroupOp : Tg_Op<"warpgroup"> {
  let summary = "the number of this thread's warpgroup, which its whole warp must ask for";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Tg_WorkgroupsOp : Tg_Op<"workgroups", [Pure]> {
  let summary = "the workgroups of this launch, which may then be fewer than its tiles";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Tg_WarpBarrierOp : Tg_Op<"warp_barrier"> {
  let summary = "waits for all threads of the warp, and shows what they have stored";
  let assemblyFormat = "attr-dict";
}

def Tg_SetRegistersOp : Tg_Op<"set_registers"> {
  let summary = "gives up registers of each thread of the warpgroup, or waits to get more";
  let arguments = (ins I64Attr:$count);
  let assemblyFormat = "$count attr-dict";
}

def Tg_PublishStoresOp : Tg_Op<"publish_stores"> {
  let summary = "shows this thread's stores to shared memory to the copy engine and tensor cores";
  let assemblyFormat = "attr-dict";
}

// A *gate* is PTX's mbarrier: 64 bits of shared memory. Its current *phase* ends when a number of
// threads have arrived and the bytes that they announced have been copied.

def Tg_InitGateOp : Tg_Op<"init_gate"> {
  let summary = "makes a gate, each phase of which takes that many arrivals";
  let arguments = (ins MemRefOf<[I64]>:$gates, Index:$gate, Index:$arrivals);
  let assemblyFormat = "$gates `[` $gate `]` `for` $arrivals attr-dict `:` type($gates)";
}

def Tg_EndGateOp : Tg_Op<"end_gate"> {
  let summary = "frees the memory of a gate for other uses";
  let arguments = (ins MemRefOf<[I64]>:$gates, Index:$gate);
  let assemblyFormat = "$gates `[` $gate `]` attr-dict `:` type($gates)";
}

def Tg_ArriveOp : Tg_Op<"arrive"> {
  let summary = "arrives at a gate if the condition holds, and announces copies of `bytes`";
  let arguments = (ins MemRefOf<[I64]>:$gates, Index:$gate, I1:$condition, I64Attr:$bytes);
  let assemblyFormat = [{
    $gates `[` $gate `]` `if` $condition `with` $bytes attr-dict `:` type($gates)
  }];
}

def Tg_AwaitPhaseOp : Tg_Op<"await_phase"> {
  let summary = "waits while the current phase of a gate has that parity; the first has 0";
  let arguments = (ins MemRefOf<[I64]>:$gates, Index:$gate, Index:$parity);
  let assemblyFormat = "$gates `[` $gate `]` `parity` $parity attr-dict `:` type($gates)";
}

def Tg_Sum : TypedArrayAttrBase<DenseI64ArrayAttr, "a sum of products">;
def Tg_Sums : TypedArrayAttrBase<Tg_Sum, "sums of products">;

def Tg_TensorMapOp : Tg_Op<"tensor_map", [Pure]> {
  let summary = "a view of an argument of the kernel, which the runtime makes for the copy engine";
  let description = [{
    It has the fields of `TensorMap` in format/module.fbs. A product in a sum is its factor, and
    then the numbers of arguments of the kernel.
  }];
  let arguments = (ins AnyMemRef:$buffer, Tg_Sum:$offset_bytes, Tg_Sums:$sizes,
                       Tg_Sums:$stride_bytes, DenseI64ArrayAttr:$box);
  let results = (outs I64:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Tg_HasTensorMapsOp : Tg_Op<"has_tensor_maps", [Pure]> {
  let summary = "whether the copy engine can follow all of the kernel's maps in this launch";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Tg_CopyBoxOp : Tg_Op<"copy_box"> {
  let summary = "starts to copy a box of a tensor map to shared memory, and then tells a gate";
  let arguments = (ins I64:$map, Variadic<Index>:$coordinates, AnyMemRef:$to, Index:$offset,
                       MemRefOf<[I64]>:$gates, Index:$gate);
  let assemblyFormat = [{
    $map `[` $coordinates `]` `to` $to `[` $offset `]` `telling` $gates `[` $gate `]` attr-dict
    `:` type($to) `,` type($gates)
  }];
}

def Tg_MatrixDescriptorOp : Tg_Op<"matrix_descriptor", [Pure]> {
  let summary = "how `warpgroup_mma` names a matrix of swizzled runs of 128 bytes";
  let description = [{
    Runs that lie along the lines go on `strip_bytes` further. Adding 1 moves it on by 16 bytes.
  }];
  let arguments = (ins AnyMemRef:$buffer, Index:$offset, I64Attr:$strip_bytes);
  let results = (outs I64:$result);
  let assemblyFormat = "$buffer `[` $offset `]` `strips` $strip_bytes attr-dict `:` type($buffer)";
}

def Tg_WarpgroupMmaOp : Tg_Op<"warpgroup_mma", [AttrSizedOperandSegments]> {
  let summary = "starts to add products, each 16 deep, to a warpgroup's 64 rows of sums";
  let description = [{
    Each product has a descriptor among `right`. Among `left` it has one too, or else four
    registers. Those and the sums are dealt out as for `mma`, 16 rows to each warp. With no `sums`,
    they start at zero. Only another such op may use the results before an `await_mma`.
  }];
  let arguments = (ins TypeAttr:$factor_type, Variadic<AnyTypeOf<[I32, I64]>>:$left,
                       Variadic<I64>:$right, Variadic<F32>:$sums, UnitAttr:$left_along_lines,
                       UnitAttr:$right_along_lines);
  let results = (outs Variadic<F32>:$results);
  let assemblyFormat = [{
    `(` $sums `)` `plus` `(` $left `)` `times` `(` $right `)` `in` $factor_type attr-dict
    `:` functional-type($left, $results)
  }];
  let hasVerifier = 1;
}

def Tg_AwaitMmaOp : Tg_Op<"await_mma", [AllTypesMatch<["sums", "results"]>]> {
  let summary = "waits for all but the last few `warpgroup_mma`, and passes their sums on";
  let arguments = (ins I64Attr:$pending, Variadic<F32>:$sums);
  let results = (outs Variadic<F32>:$results);
  let assemblyFormat = "`(` $sums `)` `but` $pending attr-dict `:` functional-type($sums, $results)";
}
