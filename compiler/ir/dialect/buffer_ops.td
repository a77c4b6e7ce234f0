// The ops of the planned and kernel forms, which work on buffers.
//
// A host function takes a buffer for each argument, and returns the buffers of its `tg.result` ops.
// Only allocations pass through control flow as values. Every other buffer is used directly under
// the name that its op gives it, so no two names share memory while both are in use.
include "compiler/ir/dialect/dialect.td"

class Tg_BufferOp<string mnemonic, list<Trait> traits = []> : Tg_Op<mnemonic, traits> {
  let results = (outs Tg_Buffer:$buffer);
}

def Tg_ConstantOp : Tg_BufferOp<"constant", [Pure]> {
  let summary = "the read-only memory of a constant";
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def Tg_StateOp : Tg_BufferOp<"state", [Pure]> {
  let summary = "the session's copy of an `ml_program.global`";
  let arguments = (ins FlatSymbolRefAttr:$global);
  let assemblyFormat = "$global attr-dict";
}

def Tg_ResultOp : Tg_BufferOp<"result"> {
  let summary = "the caller's memory for a result, given the sizes of its dynamic dimensions";
  let arguments = (ins I64Attr:$index, Variadic<Index>:$sizes);
  let assemblyFormat = "$index (`[` $sizes^ `]`)? attr-dict";
}

def Tg_TransientOp : Tg_BufferOp<"transient"> {
  let summary = "a part of the arena, of undefined content";
  let description = [{ It holds its content from its first use to its last. See live_ranges.h. }];
  let arguments = (ins I64Attr:$size_bytes, I64Attr:$offset);
  let results = (outs Res<Tg_Buffer, "", [MemAlloc]>:$buffer);
  let assemblyFormat = "$size_bytes `at` $offset attr-dict";
}

def Tg_AllocateOp : Tg_BufferOp<"allocate"> {
  let summary = "new memory of undefined content, whose size is known only at run time";
  let arguments = (ins Index:$size_bytes);
  let assemblyFormat = "$size_bytes attr-dict";
}

def Tg_ReleaseOp : Tg_Op<"release"> {
  let summary = "gives back the memory of an allocation";
  let arguments = (ins Tg_Buffer:$buffer);
  let assemblyFormat = "$buffer attr-dict";
}

def Tg_ArgumentSizeOp : Tg_Op<"argument_size", [Pure]> {
  let summary = "the size of one dimension of an argument of the function";
  let arguments = (ins Tg_Buffer:$argument, I64Attr:$dimension);
  let results = (outs Index:$size);
  let assemblyFormat = "$argument `,` $dimension attr-dict";
}

def Tg_SizeProductOp : Tg_Op<"size_product"> {
  let summary = "multiplies sizes, and fails the call if one is negative or the product overflows";
  let arguments = (ins I64Attr:$factor, Variadic<Index>:$sizes);
  let results = (outs Index:$product);
  let assemblyFormat = "$factor `[` $sizes `]` attr-dict";
}

def Tg_LoadOp : Tg_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "reads a scalar of at most 64 bits";
  let arguments = (ins Tg_Buffer:$buffer, Index:$offset_bytes);
  let results = (outs AnyTypeOf<[AnySignlessInteger, Index, AnyFloat]>:$value);
  let assemblyFormat = "$buffer `[` $offset_bytes `]` attr-dict `:` type($value)";
}

def Tg_CopyOp : Tg_Op<"copy"> {
  let arguments = (ins Tg_Buffer:$source, Tg_Buffer:$destination, Index:$size_bytes);
  let assemblyFormat = "$source `to` $destination `bytes` $size_bytes attr-dict";
}

def Tg_FillOp : Tg_Op<"fill"> {
  let summary = "repeats a pattern of 8, 16, 32 or 64 bits";
  let arguments = (ins Tg_Buffer:$destination, Index:$size_bytes,
                       AnyAttrOf<[I8Attr, I16Attr, I32Attr, I64Attr]>:$pattern);
  let assemblyFormat = "$destination `bytes` $size_bytes attr-dict `with` $pattern";
}

def Tg_LaunchOp : Tg_Op<"launch", [AttrSizedOperandSegments]> {
  let summary = "runs a kernel over all of its tiles";
  let description = [{
    `arguments` has a buffer or a scalar for each argument of the dispatch, then a buffer for each
    result that is not an update in place. The kernel stage adds `tiles` and `scratch_bytes`, the
    private memory that each worker needs.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<AnyType>:$arguments,
                       Optional<Index>:$tiles, Optional<Index>:$scratch_bytes);
  let assemblyFormat = [{
    $kernel `(` $arguments `)` (`tiles` $tiles^)? (`scratch` $scratch_bytes^)? attr-dict
    `:` `(` type($arguments) `)`
  }];
}
