// From ONNX's tensors to the constants of constants.h.
//
// A tensor's elements are raw bytes in the model, a typed list in the model, or raw bytes in a file
// beside it. Raw elements of under 8 bits are a stream of bits, the lowest first.
#pragma once

#include "compiler/import/onnx/onnx.pb.h"
#include "compiler/import/reader/model_file.h"

#include <llvm/ADT/DenseMap.h>
#include <mlir/IR/BuiltinAttributes.h>

namespace tegula::onnx {

namespace proto = ::onnx;

class TensorReader {
public:
  explicit TensorReader(ModelFile &file) : file_(file) {}

  /// Null after an error. Takes the raw bytes out of `tensor`, so that weights are held once.
  mlir::ElementsAttr read(proto::TensorProto &tensor);
  mlir::ElementsAttr read(proto::SparseTensorProto &sparse);

private:
  mlir::InFlightDiagnostic error(const proto::TensorProto &tensor) const;
  mlir::RankedTensorType typeOf(const proto::TensorProto &tensor, llvm::ArrayRef<int64_t> shape);
  mlir::FailureOr<mlir::AsmResourceBlob> takeBytes(proto::TensorProto &tensor, mlir::Type element);
  mlir::FailureOr<mlir::AsmResourceBlob> mapExternal(const proto::TensorProto &tensor,
                                                     uint64_t expectedBytes);
  mlir::FailureOr<std::string> findExternal(const proto::TensorProto &tensor,
                                            llvm::StringRef location);

  ModelFile &file_;
  /// The body of a function is read once for each call.
  llvm::DenseMap<const proto::TensorProto *, mlir::ElementsAttr> read_;
};

} // namespace tegula::onnx
