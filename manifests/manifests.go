// Package manifests embeds install.yaml, for programs that need to know which
// objects an installation has. That file is generated from the chart in this folder.
package manifests

import _ "embed"

//go:embed install.yaml
var install string

// Install returns install.yaml: a stream of YAML documents, in an order in
// which they can be applied.
func Install() string { return install }
