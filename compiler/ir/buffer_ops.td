// The ops of the planned and kernel forms, which work on buffers.
include "compiler/ir/dialect.td"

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
