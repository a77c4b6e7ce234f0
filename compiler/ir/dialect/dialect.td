// The tg dialect: the few ops that upstream's dialects lack.
#ifndef TEGULA_DIALECT_TD
#define TEGULA_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tg_Dialect : Dialect {
  let name = "tg";
  let cppNamespace = "::tegula::tg";
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    void addBufferOps();
  }];
}

def Tg_Buffer : TypeDef<Tg_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a range of bytes in some storage";
}

class Tg_Op<string mnemonic, list<Trait> traits = []> : Op<Tg_Dialect, mnemonic, traits>;

#endif
