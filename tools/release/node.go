package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const nodeProgram = "mooring-node"

// overlay is the file that tells the go command to embed this release's mooring-node in the plugin,
// in place of whatever make build left in the checkout.
func (b *builder) overlay() string { return filepath.Join(b.root, "bin", b.version, "overlay.json") }

// addNodePrograms builds mooring-node for the release's Linux platforms, and writes the overlay. It must come before
// the plugin is built. The files have the names that the plugin's user data asks for.
func (b *builder) addNodePrograms(files tree) error {
	replace := map[string]string{}
	for _, arch := range []string{"amd64", "arm64"} {
		embedded := filepath.Join(b.root, "bootstrap", "programs", arch+".gz")
		if replace[embedded] = ""; !slices.Contains(b.imageArches(), arch) {
			continue
		}
		p := platform{"linux", arch}
		built, err := b.programs(p, nodeProgram)
		if err != nil {
			return err
		}
		var packed bytes.Buffer
		zip := gzip.NewWriter(&packed)
		_, err = zip.Write(built[nodeProgram].data)
		replace[embedded] = filepath.Join(b.root, "bin", b.version, p.String(), nodeProgram+".gz")
		if err := errors.Join(err, zip.Close(), os.WriteFile(replace[embedded], packed.Bytes(), 0o644)); err != nil {
			return err
		}
		files[fmt.Sprintf("%s_%s_%.6x.gz", nodeProgram, p, sha256.Sum256(packed.Bytes()))] = file{data: packed.Bytes()}
	}
	document, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	if err != nil {
		return err
	}
	return os.WriteFile(b.overlay(), document, 0o644)
}
