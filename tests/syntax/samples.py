"""A file in each language, and what it defines: `kind name first-last`."""

SAMPLES = {
    "shapes.py": (
        """\
#!/usr/bin/env python
LIMIT = 3
low, high = 1, 2

# About shapes.
@register
class Shape(Base):
    # How many.
    sides: int = 0

    @property
    async def area(
        self,  # the shape
        unit="é😀",
    ) -> float:
        local = 1
        def inner(): pass
        return local
        # An afterthought.
    def name(self): ...

type Pair[T] = tuple[T, T]
""",
        "variable LIMIT 2-2, variable low 3-3, variable high 3-3, class Shape 5-20, field Shape.sides 8-9, "
        "method Shape.area 11-18, function Shape.area.inner 17-17, method Shape.name 20-20, type Pair 22-22",
    ),
    "shapes.jsx": (
        """\
/** A view. */
export const View = ({ a }) => {
  const local = 1;
  return <b>{a}</b>;
};
class Shape {
  #sides = 0;
  static *corners() {}
  onClick = () => 1;
}
Shape.prototype.area = function () {};
const api = { get() {}, put: () => 1 }, other = 2;
export default function () {}
describe("a shape", () => {
  it("has sides", () => { const x = 1; });
});
""",
        "function View 1-5, class Shape 6-10, field Shape.#sides 7-7, method Shape.corners 8-8, "
        "method Shape.onClick 9-9, function Shape.area 11-11, variable api 12-12, method api.get 12-12, "
        "method api.put 12-12, variable other 12-12, function default 13-13, test a shape 14-16, "
        "test a shape.has sides 15-15",
    ),
    "shapes.ts": (
        """\
@Component({})
export abstract class Shape<T> {
  // Its area.
  @Memo()
  area(): number { return <number>1; }
  abstract name(): string;
}
export function make(a: string): void;
export function make(a: any) {}
interface Sized { size: number; grow(): void }
enum Colour { Red, Green = 2 }
declare namespace Geo.Flat { type Id = string; }
""",
        "class Shape 1-7, method Shape.area 3-5, method Shape.name 6-6, function make 8-8, function make 9-9, "
        "interface Sized 10-10, field Sized.size 10-10, method Sized.grow 10-10, enum Colour 11-11, "
        "field Colour.Red 11-11, field Colour.Green 11-11, namespace Geo.Flat 12-12, type Geo.Flat.Id 12-12",
    ),
    "view.tsx": ("export function View<T,>(p: T) {\n  return <b />;\n}\n", "function View 1-3"),
    "shapes.rs": (
        """\
//! The crate.
/// A shape.
#[derive(Debug)]
pub struct Shape<T> { sides: T }
impl<T> fmt::Display for &Shape<T> {
    fn fmt(&self) -> Result { const LOCAL: u8 = 1; }
}
mod tests {
    #[test]
    // Why.
    fn works() {}
}
trait Sized { fn size(&self); }
macro_rules! square { ($x:expr) => { $x * $x }; }
const RAW: &str = r"";
""",
        "struct Shape 2-4, field Shape.sides 4-4, impl Shape 5-7, method Shape.fmt 6-6, namespace tests 8-12, "
        "function tests.works 9-11, trait Sized 13-13, method Sized.size 13-13, macro square 14-14, variable RAW 15-15",
    ),
    "shapes.go": (
        """\
package shapes

// Shape has sides.
type Shape[T any] struct {
	a, b T
}

// Area measures.
func (s *Shape[T]) Area() int { var local = ``; return 1 }

const (
	// Red is first.
	Red = iota
)

type Sized interface{ Size() int }

func New() {}
""",
        "struct Shape 3-6, field Shape.a 5-5, field Shape.b 5-5, method Shape.Area 8-9, variable Red 12-13, "
        "interface Sized 16-16, method Sized.Size 16-16, function New 18-18",
    ),
    "Shape.java": (
        """\
/** A shape. */
@Entity
public class Shape {
    private int a = 1, b;
    Shape() {}
    @Override
    public <T> int area(T unit) { int local = 1; return local; }
    enum Colour { RED }
    record Point(int x) {}
}
""",
        "class Shape 1-10, field Shape.a 4-4, field Shape.b 4-4, method Shape.Shape 5-5, method Shape.area 6-7, "
        "enum Shape.Colour 8-8, field Shape.Colour.RED 8-8, class Shape.Point 9-9",
    ),
    "shapes.c": (
        """\
#define LIMIT 3
#define SQUARE(x) \\
    ((x) * (x))
typedef struct { int sides; } shape;
struct point { int (*draw)(void); };
char *name(shape *s);
/* Its area. */
static int *
area(struct point *p)
{
    int local = 1;
}
""",
        "variable LIMIT 1-1, macro SQUARE 2-3, type shape 4-4, field shape.sides 4-4, struct point 5-5, "
        "field point.draw 5-5, prototype name 6-6, function area 7-12",
    ),
    "shapes.cpp": (
        """\
namespace geo::flat {
// A shape.
template <class T>
class Shape : public Base {
    ~Shape();
    const T &side() const { return s; }
    bool operator==(const Shape &) const;
};
template <class T> int Shape<T>::area() { return 1; }
using Id = int;
}
""",
        "namespace geo.flat 1-11, class geo.flat.Shape 2-8, prototype geo.flat.Shape.~Shape 5-5, "
        "method geo.flat.Shape.side 6-6, prototype geo.flat.Shape.operator== 7-7, function geo.flat.Shape.area 9-9, "
        "type geo.flat.Id 10-10",
    ),
    "shapes.rb": (
        """\
# About shapes.
module Geo::Flat
  LIMIT = 3
  class Shape < Base
    attr_reader :sides, :name
    def area(unit = 1)
      local = 1
    end
    def self.build; end
    def empty?() = true
    def name=(v) end
    class << self
      def make; end
    end
    alias size area
    private def hidden; end
  end
end
RSpec.describe Shape do
  it "has sides" do
    x = <<~T
      a #{b}
    T
    @y.area(:k, k: 1) { |z| z }
  end
end
""",
        "namespace Geo.Flat 1-18, variable Geo.Flat.LIMIT 3-3, class Geo.Flat.Shape 4-17, field "
        "Geo.Flat.Shape.sides 5-5, field Geo.Flat.Shape.name 5-5, method Geo.Flat.Shape.area 6-8, method "
        "Geo.Flat.Shape.build 9-9, method Geo.Flat.Shape.empty? 10-10, method Geo.Flat.Shape.name= 11-11, method "
        "Geo.Flat.Shape.make 13-13, method Geo.Flat.Shape.size 15-15, method Geo.Flat.Shape.hidden 16-16, test "
        "Shape 19-26, test Shape.has sides 20-25",
    ),
    "shapes.php": (
        """\
<?php
namespace App\\Geo;
const LIMIT = 3;
/** About */
#[Entity]
final class Shape extends Base {
    public const A = 1, B = 2;
    private int $sides = 0;
    public function __construct(private int $x) {}
    public function area(int $u): float { $f = function() {}; return $this->sides + Shape::A; }
}
interface I { function m(); }
trait T {}
enum Suit: string { case Hearts = 'h'; }
function helper() { $a = <<<X
 a
 X; }
""",
        "variable LIMIT 3-3, class Shape 4-11, field Shape.A 7-7, field Shape.B 7-7, field Shape.sides 8-8, method"
        " Shape.__construct 9-9, method Shape.area 10-10, interface I 12-12, method I.m 12-12, trait T 13-13, enum"
        " Suit 14-14, field Suit.Hearts 14-14, function helper 15-17",
    ),
    "shapes.cs": (
        """\
namespace App.Geo;
namespace B {
/// About
[Serializable]
public class Shape<T> : Base {
    public const int A = 1, B = 2;
    public int Sides { get; set; }
    public string Name => @"a";
    public event Action Changed;
    public Shape() {}
    ~Shape() {}
    public int Area(int u) { int Local() => 1; var f = () => 1; }
    public int this[int i] => 1;
    public static Shape operator +(Shape a, Shape b) => a;
}
record P(int X);
struct S {}
interface I { void M(); }
enum E { One }
delegate void D();
}
""",
        "namespace B 2-21, class B.Shape 3-15, field B.Shape.A 6-6, field B.Shape.B 6-6, field B.Shape.Sides 7-7, "
        "field B.Shape.Name 8-8, field B.Shape.Changed 9-9, method B.Shape.Shape 10-10, method B.Shape.Shape "
        "11-11, method B.Shape.Area 12-12, function B.Shape.Area.Local 12-12, method B.Shape.this 13-13, method "
        "B.Shape.+ 14-14, class B.P 16-16, struct B.S 17-17, interface B.I 18-18, method B.I.M 18-18, enum B.E "
        "19-19, field B.E.One 19-19, type B.D 20-20",
    ),
    "shapes.kt": (
        """\
package a.b
const val LIMIT = 3
/** About */
@Ann
data class Shape(val sides: Int, other: Int) : Base() {
    var name: String = "a"
    init { val z = 1 }
    constructor() : this(1) { }
    fun area(u: Int): Int { val l = 1; run { val q = 2 }; return a.b }
    companion object { fun build() = 1 }
}
interface I {
    fun m()
}
object O { }
enum class E { ONE, TWO }
fun <T> List<T>.second(): T = this[1] // c
typealias P = Int
""",
        "variable LIMIT 2-2, class Shape 3-11, field Shape.sides 5-5, field Shape.name 6-6, method "
        "Shape.constructor 8-8, method Shape.area 9-9, method Shape.build 10-10, interface I 12-14, method I.m "
        "13-13, class O 15-15, enum E 16-16, field E.ONE 16-16, field E.TWO 16-16, function second 17-17, type P "
        "18-18",
    ),
    "shapes.swift": (
        """\
let limit = 3
/// About
@objc public class Shape: Base {
    var sides: Int = 0
    var name: String { "a" }
    init(a: Int) { }
    deinit { }
    func area(_ u: Int) -> Int { let l = 1; run { x in let q = 2 }; return a.b }
    subscript(i: Int) -> Int { 1 }
    static func == (a: Shape, b: Shape) -> Bool { true }
}
struct S { }
/* c */
enum E { case one, two(Int) }
actor A { }
extension Shape.Inner { func more() {} }
protocol P { func m(); var v: Int { get }; associatedtype T }
typealias Q = Int
""",
        "variable limit 1-1, class Shape 2-11, field Shape.sides 4-4, field Shape.name 5-5, method Shape.init 6-6,"
        " method Shape.deinit 7-7, method Shape.area 8-8, method Shape.subscript 9-9, method Shape.== 10-10, "
        "struct S 12-12, enum E 13-14, field E.one 14-14, field E.two 14-14, class A 15-15, impl Shape.Inner "
        "16-16, method Shape.Inner.more 16-16, interface P 17-17, method P.m 17-17, field P.v 17-17, type P.T "
        "17-17, type Q 18-18",
    ),
}
