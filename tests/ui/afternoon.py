"""Three agents at work in a small shop, for pictures of the page."""

from tests.harness import eventually, make_repository

CART = '''\
"""What a customer pays."""

from decimal import Decimal

SHIPPING = Decimal("4.90")


def total(prices, discount=0):
    """The discount is a percentage."""
    return sum(prices) - discount / 100


def with_shipping(amount):
    return amount + SHIPPING
'''
SERVER = """\
import http.server, os, time
print("shop: serving on http://localhost:5173", flush=True)
for path, took in [("/", 12), ("/cart", 31), ("/api/prices?currency=EUR", 8), ("/checkout", 44)]:
    print(f"GET {path} 200 {took} ms", flush=True)
http.server.HTTPServer(("127.0.0.1", 5173), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
CHECKS = """\
import time
for name in ("test_empty_cart", "test_discount_is_a_percentage", "test_rounding_to_cents", "test_free_shipping"):
    print(f"tests/test_cart.py::{name} ... ok", flush=True)
print("tests/test_orders.py::test_a_thousand_orders ...", flush=True)
time.sleep(3600)
"""
SHOP = {
    "shop/cart.py": CART,
    "serve.py": SERVER,
    "run_tests.py": CHECKS,
    "README.md": "# Shop\n\nA small shop.\n",
    "Makefile": "test:\n\tpython3 run_tests.py\n",
    ".vscode/tasks.json": '{\n  "tasks": [\n    {"label": "test", "command": "make"}\n  ]\n}\n',
    ".gitignore": "__pycache__\n",
}


def set_to_work(daemon, root):
    """Returns the agents, once each has something to show."""
    make_repository(root, SHOP)
    cart = daemon.connect(root, "--agent", "cart", "--hands-free", approve=None)
    web = daemon.connect(root, "--agent", "web", "--worktree", "checkout-page", "--hands-free", approve=None)
    docs = daemon.connect(root, "--agent", "docs", "--worktree", "manual", approve="local")

    cart.ok("Grep", pattern="discount")
    cart.ok("Cat", path="shop/cart.py")
    cart.call("Exec", command="python3", args=["-c", "from shop.cart import total; assert total([20, 30], 10) == 45"])
    cart.ok("Edit", path="shop/cart.py", old="- discount / 100", new="* (1 - Decimal(discount) / 100)")
    free = "    # Orders of 50 or more ship for free.\n    return amount if amount >= 50 else amount + SHIPPING"
    cart.ok("Edit", path="shop/cart.py", old="    return amount + SHIPPING", new=free)
    cart.ok("Edit", path="Makefile", old="run_tests.py", new="run_tests.py --verbose")
    test = "from shop.cart import total\n\n\ndef test_discount():\n    assert total([20, 30], discount=10) == 45\n"
    cart.ok("Write", path="tests/test_cart.py", content=test)

    web.ok("Write", path="static/checkout.js", content="export const pay = () => fetch('/pay', { method: 'POST' });\n")
    web.ok("GitAdd", paths=["."])
    web.ok("GitCommit", message="Add the pay button")
    web.ok("Write", path="static/checkout.css", content=".pay { font-weight: 600; }\n")

    docs.ok("Edit", path="README.md", old="A small shop.", new="A small shop. `make test` checks it.")
    docs.ok("GitCommit", message="Say how to test", all=True)
    docs.call("Edit", path=".vscode/tasks.json", old='"make"', new='"make test"')
    docs.call("HttpRequest", url="https://links.example.test/check", method="POST", body="README.md")

    cart.call("Exec", command="python3", args=["run_tests.py"], background=True)
    job = web.call("Exec", command="python3", args=["serve.py"], background=True, publish=[5173]).facts["job"]
    eventually(lambda: "/checkout" in daemon.cli("jobs", job).stdout)
    return cart, web, docs
