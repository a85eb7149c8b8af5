// Package bundle collects the evidence for a ticket, and writes it as one archive with the secrets left out.
// It reads everything before it writes anything, because a secret in one object may be quoted in any other.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

// Bundle is the content of an archive, before the secrets in its text are masked.
type Bundle struct {
	client    kubernetes.Interface
	dynamic   dynamic.Interface
	namespace string

	mu sync.Mutex
	// texts and lists are keyed by their file's name. Objects are kept encoded, which takes a tenth of the memory.
	texts   map[string]string
	lists   map[string][]json.RawMessage
	secrets secrets
	pods    map[string][]pod // by node
	gaps    []Gap
}

// Gap is something that the bundle lacks.
type Gap struct {
	What string `json:"what"`
	Why  string `json:"why"`
	// Log is set for logs, which are expected to be missing for a node behind NAT.
	Log bool `json:"log"`
}

// New returns an empty bundle for the Mooring in the namespace.
func New(client kubernetes.Interface, dynamic dynamic.Interface, namespace string) *Bundle {
	return &Bundle{
		client: client, dynamic: dynamic, namespace: namespace,
		texts: map[string]string{}, lists: map[string][]json.RawMessage{}, secrets: secrets{}, pods: map[string][]pod{},
	}
}

// Add adds a text file.
func (b *Bundle) Add(name, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.texts[name] = text
}

// Miss records a gap.
func (b *Bundle) Miss(gap Gap) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gaps = append(b.gaps, gap)
}

// Gaps returns what the bundle lacks, in a stable order.
func (b *Bundle) Gaps() []Gap {
	return slices.SortedFunc(slices.Values(b.gaps), func(a, b Gap) int { return strings.Compare(a.What, b.What) })
}

// Write writes a gzipped tar archive, with every file in the folder.
func (b *Bundle) Write(w io.Writer, folder string, now time.Time) error {
	var missing strings.Builder
	for _, gap := range b.Gaps() {
		missing.WriteString(gap.What + ": " + gap.Why + "\n")
	}
	b.Add("missing.txt", missing.String())

	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	write := func(name string, content []byte) error {
		header := &tar.Header{Name: path.Join(folder, name), Mode: 0o600, Size: int64(len(content)), ModTime: now}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := archive.Write(content)
		return err
	}
	m := b.secrets.masker()
	for _, name := range slices.Sorted(maps.Keys(b.texts)) {
		if err := write(name, m.file(name, b.texts[name])); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.lists)) {
		list := bytes.NewBufferString(`{"apiVersion": "v1", "kind": "List", "items": [`)
		for i, item := range b.lists[name] {
			if i > 0 {
				list.WriteByte(',')
			}
			list.Write(m.file(name, string(item)))
		}
		if err := write(name, append(list.Bytes(), "]}\n"...)); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}
