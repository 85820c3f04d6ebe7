// For symbols.py: the classes, functions and methods that TypeScript's compiler sees in some files.
// node symbols.cjs COMPILER FILE...
const fs = require("fs");
const [compiler, ...paths] = process.argv.slice(2);
const ts = require(compiler);

const isCode = (node) => node && (ts.isArrowFunction(node) || ts.isFunctionExpression(node) || ts.isClassExpression(node));
const isHolder = (node) => ts.isVariableDeclaration(node) || ts.isPropertyDeclaration(node) || ts.isPropertyAssignment(node);
const isAssignment = (node) => ts.isBinaryExpression(node) && node.operatorToken.kind === ts.SyntaxKind.EqualsToken;
const isTarget = (node) => ts.isIdentifier(node) || ts.isPropertyAccessExpression(node);

// A function or class without a name of its own has that of what holds it.
function nameOf(node) {
  if (ts.isConstructorDeclaration(node)) return "constructor";
  if (ts.isFunctionDeclaration(node) || ts.isClassDeclaration(node)) return node.name?.getText() ?? "default";
  if (ts.isMethodDeclaration(node) || ts.isMethodSignature(node) || ts.isAccessor(node)) return node.name.getText();
  if (isHolder(node) && isCode(node.initializer)) return node.name.getText();
  if (isAssignment(node) && isTarget(node.left) && isCode(node.right)) return node.left.getText();
  if (ts.isExportAssignment(node) && isCode(node.expression)) return "default";
  if (isCode(node) && !isHolder(node.parent) && !isAssignment(node.parent)) return node.name?.getText();
}

function linesOf(node, file) {
  const isOnlyVariable = ts.isVariableDeclaration(node) && node.parent.declarations.length === 1;
  if (isOnlyVariable && ts.isVariableStatement(node.parent.parent)) node = node.parent.parent;
  const at = (position) => file.getLineAndCharacterOfPosition(position);
  const start = at(node.getStart());
  let first = start.line;
  for (const comment of (ts.getLeadingCommentRanges(file.text, node.pos) ?? []).reverse()) {
    if (at(comment.end).line === first - 1 && at(comment.pos).character <= start.character) first = at(comment.pos).line;
  }
  return [first + 1, at(node.end).line + 1];
}

function definitions(path) {
  const file = ts.createSourceFile(path, fs.readFileSync(path, "utf8"), ts.ScriptTarget.Latest, true);
  const found = [];
  (function visit(node, around) {
    const name = nameOf(node);
    if (name) {
      found.push([linesOf(node, file), around, name]);
      around = [...around, linesOf(node, file)];
    }
    ts.forEachChild(node, (child) => visit(child, around));
  })(file, []);
  return found;
}

console.log(JSON.stringify(Object.fromEntries(paths.map((path) => [path, definitions(path)]))));
