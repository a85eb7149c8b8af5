package hostfs

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

func TestLinksResolveAsOnTheHost(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "target"), []byte("found"), 0o600); err != nil {
		t.Fatal(err)
	}
	for link, target := range map[string]string{"absolute": "/target", "relative": "absolute", "loop": "loop"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Root(dir).Read("relative", 5); string(got) != "found" {
		t.Errorf("got %q, %v", got, err)
	}
	for name, limit := range map[string]int{"loop": 5, "target": 4, ".": 5} {
		if got, err := Root(dir).Read(name, limit); err == nil {
			t.Errorf("%s: got %q, want an error", name, got)
		}
	}
}

func TestAHungReadIsNotStartedTwice(t *testing.T) {
	var started atomic.Int32
	release := make(chan struct{})
	read := WithTimeout(10*time.Millisecond, func() (int32, error) {
		n := started.Add(1)
		<-release
		return n, nil
	})
	for range 2 {
		if _, err := read(); err == nil {
			t.Fatal("a hung read succeeded")
		}
	}
	close(release)
	n, err := read()
	for err != nil {
		n, err = read()
	}
	if n != 1 || started.Load() != 1 {
		t.Errorf("got the result of read %d of %d", n, started.Load())
	}
}
