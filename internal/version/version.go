// Package version reports the Mooring release that a program was built from.
package version

import (
	"runtime/debug"
	"strings"
)

// The linker sets these in a release. source is its repository on GitHub.
var (
	release string
	source  = "mooring-dev/mooring"
)

// IsPublished reports whether the program is of a release whose files can be downloaded.
func IsPublished() bool { return release != "" && !strings.HasSuffix(release, "dev") }

// DownloadPath returns the address, without https://, under which this release's files are.
func DownloadPath() string { return "github.com/" + source + "/releases/download/" + String() }

// String returns the release, or "dev" for a build that has none.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
