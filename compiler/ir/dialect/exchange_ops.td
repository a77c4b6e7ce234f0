// What a process does with the others that run the program: on tensors, and then on buffers.
//
// `kind` is a name of format/exchange.h, and `groups` has ranks, one group after another. An exchange
// has effects, so no step moves it into or out of a branch that only some processes take.
include "compiler/ir/dialect/dialect.td"

def Tg_RankOp : Tg_Op<"rank", [Pure]> {
  let summary = "the number of the process, from 0, until `bind-rank` makes a weight of it";
  let results = (outs 0DTensorOf<[I32]>:$rank);
  let assemblyFormat = "attr-dict `:` type($rank)";
}

def Tg_ExchangeOp : Tg_Op<"exchange", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "sends a tensor to other processes, and gives what they send";
  let description = [{
    Where there is a piece for each of the group, they lie along a first dimension of their own.
    `sizes` has the dynamic sizes of a piece.
  }];
  let arguments = (ins StrAttr:$kind, AnyRankedTensor:$sent, Variadic<Index>:$sizes,
                       DenseI32ArrayAttr:$groups, I32Attr:$group_size);
  let results = (outs AnyRankedTensor:$received);
  let assemblyFormat = [{
    $kind $sent (`[` $sizes^ `]`)? `among` $groups `by` $group_size attr-dict
    `:` type($sent) `->` type($received)
  }];
  let hasVerifier = 1;
}

def Tg_StartExchangeOp : Tg_Op<"start_exchange"> {
  let summary = "starts an exchange, which a `tg.finish_exchange` in the same block ends";
  let description = [{ In between, `sent` is only read and `received` is left alone. }];
  let arguments = (ins StrAttr:$kind, Tg_Buffer:$sent, Tg_Buffer:$received, Index:$piece_bytes,
                       DenseI32ArrayAttr:$groups, I32Attr:$group_size);
  let results = (outs NoneType:$ticket);
  let assemblyFormat = [{
    $kind $sent `to` $received `bytes` $piece_bytes `among` $groups `by` $group_size attr-dict
  }];
  let hasVerifier = 1;
}

def Tg_FinishExchangeOp : Tg_Op<"finish_exchange"> {
  let summary = "waits for an exchange; it names the buffers again, which keeps them live";
  let arguments = (ins NoneType:$ticket, Tg_Buffer:$sent, Tg_Buffer:$received);
  let assemblyFormat = "$ticket `,` $sent `to` $received attr-dict";
  let extraClassDeclaration = "StartExchangeOp getStart();";
}
