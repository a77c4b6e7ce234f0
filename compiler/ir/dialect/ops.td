// The ops of the graph and dispatched forms, which work on tensors.
include "compiler/ir/dialect/dialect.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

def Tg_ReshapeOp : Tg_Op<"reshape", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "the same elements, in row-major order, under another shape";
  let description = [{
    `sizes` has one value for each dynamic dimension of the result. The numbers of elements must
    agree. A reshape to the operand's own type ties a tensor to the values of its sizes.
  }];
  let arguments = (ins AnyRankedTensor:$source, Variadic<Index>:$sizes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source (`[` $sizes^ `]`)? attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tg_CheckOp : Tg_Op<"check"> {
  let summary = "fails the call, as bad input, unless the condition holds";
  let description = [{ `{0}`, `{1}` and so on in the message stand for `values`. }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message (`(` $values^ `)`)? attr-dict";
}

def Tg_ScatterOp : Tg_Op<"scatter", [RecursiveMemoryEffects, SameVariadicOperandSize]> {
  let summary = "combines each update with the element of the target at a computed position";
  let description = [{
    Visits the updates, which have one shape, in row-major order. `position` takes the index of an
    update and yields an i1 and an index into the targets; it may `tensor.extract` from any tensor
    in scope. Where the i1 is false the update is dropped, and where it is true the index must be
    in bounds. `combiner` takes the old elements, then the updates, and yields the new elements.

    Two updates whose indices differ in one of `parallel_dimensions` never have the same position.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$targets, Variadic<AnyRankedTensor>:$updates,
                       DenseI64ArrayAttr:$parallel_dimensions);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$position, SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    `(` $updates `:` type($updates) `)` `into` `(` $targets `:` type($targets) `)`
    `parallel` $parallel_dimensions attr-dict `position` $position `combiner` $combiner
    `->` type($results)
  }];
  let hasRegionVerifier = 1;
}

def Tg_SortOp : Tg_Op<"sort", [RecursiveMemoryEffects]> {
  let summary = "sorts tensors of one shape together along a dimension, stably";
  let description = [{
    `comparator` takes (left 0, right 0, left 1, right 1, ...) and yields whether left goes first.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$dimension);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$comparator);
  let assemblyFormat = [{
    `(` $inputs `:` type($inputs) `)` `along` $dimension attr-dict-with-keyword $comparator
    `->` type($results)
  }];
  let hasRegionVerifier = 1;
}

def Tg_ScanOp : Tg_Op<"scan", [RecursiveMemoryEffects]> {
  let summary = "the inclusive running combination of tensors of one shape along a dimension";
  let description = [{
    The first element is kept. `combiner` takes the running values, then the next elements, and
    yields the new running values. With `reverse` the scan starts at the last element.
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$dimension, UnitAttr:$reverse);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = [{
    `(` $inputs `:` type($inputs) `)` `along` $dimension (`reverse` $reverse^)?
    attr-dict-with-keyword $combiner `->` type($results)
  }];
  let hasRegionVerifier = 1;
}

def Tg_YieldOp : Tg_Op<"yield", [Pure, ReturnLike, Terminator,
                                 ParentOneOf<["ScatterOp", "SortOp", "ScanOp"]>]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Tg_DispatchOp : Tg_Op<"dispatch", [Pure, AttrSizedOperandSegments,
                                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "a call of a kernel";
  let description = [{
    `arguments` are tensors and scalars. `sizes` has the dynamic sizes of all results, in order.
    Where the kernel updates an argument in place, see `updatedArgument` in kernels.h.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<AnyType>:$arguments,
                       Variadic<Index>:$sizes);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $arguments `)` (`[` $sizes^ `]`)? attr-dict `:` functional-type($arguments, $results)
  }];
}
