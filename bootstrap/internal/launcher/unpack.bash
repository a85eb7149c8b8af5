# The programs follow the script, as comments. If it comes through standard input, Bash has not read them yet.
text=${BASH_SOURCE[0]:--}
fetch() { sed -n "s/^#$1 //p" -- "$text" | base64 -d >"$2" || true; }
