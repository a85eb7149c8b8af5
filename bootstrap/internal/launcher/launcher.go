// Package launcher renders the script that brings mooring-node and its settings to a machine.
// The script picks the program for the machine, verifies it and runs it. It decides nothing else.
package launcher

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/join"
)

var (
	//go:embed launcher.bash
	launcher string
	//go:embed unpack.bash
	unpack string
	//go:embed download.bash
	download string
)

const (
	// UserDataLimit is the size limit on AWS, which is the smallest among the large clouds.
	UserDataLimit = 16 << 10
	// Failure is printed in place of a script that could not be made, because an empty script would succeed.
	Failure = "echo 'kubectl mooring bootstrap failed, so nothing was done on this machine.' >&2; exit 1\n"

	prologue = `#!/usr/bin/env bash
# Made by kubectl mooring bootstrap. Joins this machine to a Kubernetes cluster; see --help.
[ -n "${BASH_VERSION:-}" ] || { echo 'Run this script with bash.' >&2; exit 1; }
set +ax -euo pipefail # +ax keeps the token out of the environment and of traces
trap 'echo "error: this script was cut short" >&2; exit 1' EXIT
export PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
unset settings
self=$(readlink -f "${BASH_SOURCE[0]:-/dev/stdin}" || true)

`
	epilogue = "{ main \"$@\"; exit; }\n"

	// payloadLine is the length of a line of the programs' text. It is a multiple of four, so that each decodes by itself.
	payloadLine = 4096
)

// Script returns a script that carries the programs.
func Script(settings join.Settings, programs Programs) string {
	var script strings.Builder
	script.WriteString(prologue + variables(settings, programs) + "\n" + launcher + "\n" + unpack + "\n" + epilogue)
	for _, arch := range programs.arches() {
		for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, programs[arch]), payloadLine) {
			fmt.Fprintf(&script, "#%s %s\n", arch, line)
		}
	}
	return script.String()
}

// UserData returns cloud-init user data with a script that downloads the program. The script is embedded as gzip
// and base64, so nothing that the user typed can be read as YAML.
func UserData(settings join.Settings, programs Programs) string {
	sources := map[string]string{}
	for _, arch := range programs.arches() {
		if sources[arch] = settings.Flags.Source(programs.Path(arch)); !strings.HasPrefix(sources[arch], "/") {
			sources[arch] = curlEscaper.Replace(sources[arch])
		}
	}
	script := prologue + variables(settings, programs) + table("sources", sources) + "\n" + launcher + "\n" + download + "\n" + epilogue

	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid, and writes to a buffer cannot fail
	_, _ = zip.Write([]byte(script))
	_ = zip.Close()
	return fmt.Sprintf(`#cloud-config
write_files:
- path: %[1]s
  permissions: "0700"
  encoding: gz+b64
  content: %[2]s
runcmd: [%[1]s]
`, join.UserDataScript, base64.StdEncoding.EncodeToString(packed.Bytes()))
}

// curlEscaper escapes a value for the double quotes of curl's config file.
var curlEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func variables(settings join.Settings, programs Programs) string {
	sums := map[string]string{}
	for _, arch := range programs.arches() {
		sums[arch] = programs.checksum(arch)
	}
	return literal + "settings=" + quote(string(settings.Encode())) + "\n" + table("checksums", sums)
}

// literal goes before values that are text, whatever they look like.
const literal = "# shellcheck disable=SC1003,SC1112,SC2016,SC2089\n"

func table(name string, values map[string]string) string {
	text := literal + "declare -A " + name + "=(\n"
	for _, key := range slices.Sorted(maps.Keys(values)) {
		text += fmt.Sprintf("  [%s]=%s\n", key, quote(values[key]))
	}
	return text + ")\n"
}

// quote returns text as a Bash word in single quotes, between which no character is special.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
