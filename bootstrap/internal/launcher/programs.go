package launcher

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/internal/version"
)

// Programs holds mooring-node for each architecture, compressed with gzip.
type Programs map[string][]byte

// ReadPrograms reads the files ARCH.gz.
func ReadPrograms(files fs.FS) (Programs, error) {
	programs := Programs{}
	for _, arch := range join.Arches {
		if content, err := fs.ReadFile(files, arch+".gz"); err == nil {
			programs[arch] = content
		}
	}
	if len(programs) == 0 {
		return nil, errors.New("this plugin was built without mooring-node, the program that joins a machine: build it with make build")
	}
	return programs, nil
}

func (p Programs) arches() []string { return slices.Sorted(maps.Keys(p)) }

func (p Programs) checksum(arch string) string { return fmt.Sprintf("%x", sha256.Sum256(p[arch])) }

// Path returns a program's address in the release, without https://. Its name holds the start of its checksum, so
// that a new build in a mirror does not replace the one that older user data asks for.
func (p Programs) Path(arch string) string {
	return fmt.Sprintf("%s/mooring-node_linux_%s_%.12s.gz", version.DownloadPath(), arch, p.checksum(arch))
}

// Archive returns a tar archive of the programs, under the paths that they have in a mirror.
func (p Programs) Archive() (string, error) {
	var out strings.Builder
	archive := tar.NewWriter(&out)
	for _, arch := range p.arches() {
		if err := archive.WriteHeader(&tar.Header{Name: p.Path(arch), Mode: 0o644, Size: int64(len(p[arch]))}); err != nil {
			return "", err
		}
		if _, err := archive.Write(p[arch]); err != nil {
			return "", err
		}
	}
	err := archive.Close()
	return out.String(), err
}
