// Package images packs programs of this machine into image archives that containerd can import.
package images

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// Image is an image of one layer.
type Image struct {
	Tags       []string
	Entrypoint []string
	// Files maps paths in the image to the files of this machine that are copied there.
	Files map[string]string
	// Links maps paths in the image to the targets of symbolic links.
	Links map[string]string
}

// KubeProxy describes an image with the given kube-proxy and this machine's iptables and other tools.
func KubeProxy(ctx context.Context, program string, tools []string, tags ...string) (Image, error) {
	image := Image{
		Tags:       tags,
		Entrypoint: []string{"/go-runner"}, // upstream's entrypoint, which this image lacks, so a pod must set its command
		Files:      map[string]string{"/usr/local/bin/kube-proxy": program},
		Links:      map[string]string{},
	}
	for _, name := range append([]string{"xtables-nft-multi"}, tools...) {
		found, err := exec.LookPath(name)
		if err != nil {
			return Image{}, err
		}
		image.Files["/usr/sbin/"+name] = found
	}
	for _, tool := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			image.Links["/usr/sbin/"+tool+suffix] = "xtables-nft-multi"
		}
	}
	for _, pattern := range []string{"/usr/lib*/xtables/*", "/usr/lib/*/xtables/*", "/etc/protocols"} {
		matches, _ := filepath.Glob(pattern)
		for _, match := range matches {
			image.Files[match] = match
		}
	}
	// iptables' extensions need libraries too. ldd fails on a file that has none, and still lists the others'.
	linked, _ := exec.CommandContext(ctx, "ldd", slices.Collect(maps.Values(image.Files))...).Output()
	for _, match := range libraryPath.FindAllSubmatch(linked, -1) {
		image.Files[path.Clean(string(match[1]))] = string(match[1])
	}
	return image, nil
}

// Save writes the image in the format of `docker save`.
func (i Image) Save(name string) error {
	files := map[string][]byte{}
	for inside, outside := range i.Files {
		content, err := os.ReadFile(outside)
		if err != nil {
			return err
		}
		files[inside] = content
	}
	layer, err := pack(files, i.Links)
	if err != nil {
		return err
	}
	tags, err1 := json.Marshal(i.Tags)
	entrypoint, err2 := json.Marshal(i.Entrypoint)
	archive, err3 := pack(map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":%s,"Layers":["layer.tar"]}]`, tags),
		"config.json": fmt.Appendf(nil, `{"architecture":%q,"os":"linux",
			"config":{"Entrypoint":%s,"Env":["PATH=/usr/local/bin:/usr/sbin"]},
			"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, runtime.GOARCH, entrypoint, sha256.Sum256(layer)),
	}, nil)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	return os.WriteFile(name, archive, 0o600)
}

func pack(files map[string][]byte, links map[string]string) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(links)) {
		if err := archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Typeflag: tar.TypeSymlink, Linkname: links[name]}); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
