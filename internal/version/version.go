// Package version reports the Mooring release that a program was built from.
package version

import "runtime/debug"

// release is set by the linker; see the Makefile.
var release string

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
