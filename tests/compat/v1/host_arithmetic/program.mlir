func.func @main(%x: tensor<i32>, %y: tensor<i32>) -> tensor<23xi32> {
  %a = tensor.extract %x[] : tensor<i32>
  %b = tensor.extract %y[] : tensor<i32>
  %zero = arith.constant 0 : i32
  %r0 = arith.addi %a, %b : i32
  %r1 = arith.subi %a, %b : i32
  %r2 = arith.muli %a, %b : i32
  %r3 = arith.divsi %a, %b : i32
  %r4 = arith.remsi %a, %b : i32
  %r5 = arith.divui %a, %b : i32
  %r6 = arith.remui %a, %b : i32
  %r7 = arith.minsi %a, %b : i32
  %r8 = arith.maxsi %a, %b : i32
  %r9 = arith.minui %a, %b : i32
  %r10 = arith.maxui %a, %b : i32
  %r11 = arith.andi %a, %b : i32
  %r12 = arith.ori %a, %b : i32
  %r13 = arith.xori %a, %b : i32
  %r14 = arith.shli %a, %b : i32
  %r15 = arith.shrsi %a, %b : i32
  %r16 = arith.shrui %a, %b : i32
  %c17 = arith.cmpi eq, %a, %b : i32
  %r17 = arith.select %c17, %a, %zero : i32
  %c18 = arith.cmpi ne, %a, %b : i32
  %r18 = arith.select %c18, %a, %zero : i32
  %c19 = arith.cmpi slt, %a, %b : i32
  %r19 = arith.select %c19, %a, %zero : i32
  %c20 = arith.cmpi sle, %a, %b : i32
  %r20 = arith.select %c20, %a, %zero : i32
  %c21 = arith.cmpi ult, %a, %b : i32
  %r21 = arith.select %c21, %a, %zero : i32
  %c22 = arith.cmpi ule, %a, %b : i32
  %r22 = arith.select %c22, %a, %zero : i32
  %all = tensor.from_elements %r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7, %r8, %r9, %r10, %r11, %r12, %r13, %r14, %r15, %r16, %r17, %r18, %r19, %r20, %r21, %r22 : tensor<23xi32>
  return %all : tensor<23xi32>
}
