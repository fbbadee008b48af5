// RUN: opt-tool %s -p check-sizes | filecheck %s

// CHECK: aten.sym_size.int(%x, 0)
// CHECK: sym.floordiv({{.*}}, 2)
// CHECK: "the program needs size 0 of the input 'x' to be 2*n"
// CHECK: "the program needs size 0 of the input 'z' to be m"
// CHECK-NOT: m >=
// CHECK: "the program needs n >= 1"
// CHECK: "the program needs n <= 8"
// CHECK: "the program needs m % 4 == 0 (from net.py:7)"
// CHECK-NEXT: aten.relu
func.func @forward(%x: tensor<?xf32> {model.dims = ["2*n"]}, %y: tensor<?xf32> {model.dims = ["m"]},
                   %z: tensor<?xf32> {model.dims = ["m"]}) -> tensor<?xf32>
    attributes {model.ranges = {m = [0, #aten.none], n = [1, 8]}, model.guards = ["m % 4 == 0"],
                model.sources = {"m % 4 == 0" = "net.py:7"}} {
  %r = aten.relu(%y) : tensor<?xf32>
  func.return %r : tensor<?xf32>
}
