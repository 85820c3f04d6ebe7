"""The words in which agents ask for tools, where they differ from the tools' own."""

FILLERS = """
a about all an and any anything are as at be by can code could did do does each every for from get give has have how i
if in inside into is it its just last latest like me my need of on one onto or our please several so some something
than that the their them then there these this those to tool tools up use using via want was we what whether which
will with without would you your
"""

SYNONYMS = """
delete remove rm erase uninstall drop
make create new open init initialise initialize
show view see read print display look cat
list ls enumerate
search find grep locate seek
folder directory dir
run execute exec launch invoke start
stop kill terminate abort cancel
replace substitute
rename move mv
copy cp duplicate
extract unpack unzip untar decompress
archive tarball pack compress
hash checksum digest
diff difference compare
lint linter
format formatter reformat
build compile
package dependency library crate
update upgrade bump
javascript js node
typescript ts
github gh
gitlab glab
rust cargo
go golang
definition declaration defined
function method class
undo reverse rollback
log history
"""
"""One meaning a line."""

ALSO_CALLED = {
    "Awk": "column sum field",
    "Cat": "read pdf sqlite table screenshot png lines range nl less",
    "Changes": "session edits",
    "CargoClippy": "error warning",
    "Checksum": "sha256 sha1 md5",
    "Chmod": "mode",
    "Ctest": "c++",
    "CmakeBuild": "c++ ninja",
    "Cut": "column csv",
    "Date": "time now clock",
    "Df": "filesystem",
    "Download": "wget curl fetch",
    "Du": "usage size big",
    "Edit": "modify change insert",
    "Eslint": "lint error warning",
    "Exec": "bash shell command binary",
    "Find": "modified recently large",
    "GhPrChecks": "pr status",
    "GhPrComment": "pr",
    "GhPrCreate": "pr",
    "GhPrDiff": "pr",
    "GhPrList": "pr",
    "GhPrView": "pr",
    "GhRunView": "ci workflow",
    "GitBisect": "regression introduced bug",
    "GitBlame": "who wrote annotate",
    "GitDiff": "staged change",
    "GitLog": "recent",
    "GitRebase": "interactive squash reword commit",
    "GitReset": "undo commit uncommit",
    "GitRestore": "checkout unstage",
    "GitRevParse": "base sha hash",
    "GitStash": "pop shelve",
    "GitSwitch": "checkout",
    "Glob": "find name extension wildcard",
    "Grep": "rg ripgrep regex string text occurrence todo",
    "Hexdump": "xxd od hex dump binary",
    "HttpRequest": "curl api endpoint fetch web page post rest",
    "Info": "sandbox environment",
    "JobInput": "stdin keys repl prompt process interactive",
    "JobList": "ps process background",
    "JobOutput": "background server",
    "JobStop": "process server background",
    "JobWait": "sleep server ready background",
    "Jq": "parse pretty",
    "Ln": "symlink",
    "Ls": "list directory",
    "Maven": "java mvn junit",
    "Mkdir": "create directory",
    "Notebook": "jupyter ipynb",
    "Outline": "structure overview function list",
    "PipInstall": "python package",
    "PipList": "installed freeze",
    "Pytest": "test unit suite python coverage",
    "PythonVenv": "virtualenv",
    "ReadMany": "multiple once",
    "Rewrite": "refactor codemod ast",
    "RuffCheck": "lint error warning",
    "RuffFormat": "black",
    "RunChain": "batch pipeline",
    "Sed": "rename across replace bulk regex string text identifier variable everywhere",
    "Shellcheck": "bash",
    "Stat": "metadata exists permissions size",
    "Symbol": "references usages callers where",
    "Tail": "end",
    "Tree": "structure project",
    "Undo": "edit mistake",
    "Uniq": "duplicate deduplicate unique",
    "Which": "installed",
    "Write": "create save",
    "Yq": "parse",
    "ZipExtract": "unzip",
}
"""For a tool, words that its declaration lacks."""
