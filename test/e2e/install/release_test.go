package install_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const releaseVersion = "v0.0.1-next"

var release struct {
	sync.Once
	err error
}

// TestRelease uses nothing but the files of a release.
func TestRelease(t *testing.T) {
	c := newCluster(t)
	inside, outside := c.withProvider(), c.addOutside()
	c.importRelease(inside, outside)
	c.applyAndServe("--filename="+c.released("install.yaml"), inside, outside)
	c.awaitSettled("factory")

	dir := t.TempDir()
	_, err := c.Run(t.Context(), "tar", "-C", dir, "-xf", c.released("kubectl-mooring_"+releaseVersion+"_linux_"+runtime.GOARCH+".tar.gz"))
	expect.Must(t, err)
	t.Chdir(dir)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for command, want := range map[string]string{
		"explain " + outside.Name: "Managed",
		"images":                  "/mooring:" + releaseVersion,
		"bootstrap --site=factory --no-token --cluster-dns=" + lab.DNSIP: "\n#" + runtime.GOARCH + " ",
	} {
		out, err := c.Run(t.Context(), c.Program("kubectl"), strings.Fields("mooring "+command)...)
		if !strings.Contains(out, want) {
			t.Errorf("kubectl mooring %s printed no %q: %v\n%s", command, want, err, out)
		}
	}
}

// released returns the path of a file of a release for this machine, which the first caller builds.
func (c cluster) released(name string) string {
	c.t.Helper()
	dir := filepath.Join(c.Dir, "release")
	release.Do(func() {
		_, release.err = c.Run(context.WithoutCancel(c.t.Context()), "make", "-C", c.Checkout("."), "release",
			"VERSION="+releaseVersion, "PLATFORMS=linux/"+runtime.GOARCH, "RELEASE_DIR="+dir)
	})
	expect.Must(c.t, release.err)
	return filepath.Join(dir, name)
}

func (c cluster) importRelease(nodes ...*lab.Node) {
	c.t.Helper()
	for _, node := range nodes {
		expect.Must(c.t, node.ImportImage(c.t.Context(), c.released("mooring-image_"+releaseVersion+".tar")))
	}
}
