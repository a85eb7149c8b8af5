//go:build linux

package install

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/nodetest"
)

func TestNothingUnverifiedIsFetched(t *testing.T) {
	t.Parallel()
	const content = "the kubelet, all forty-odd bytes of it, as it was"
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	var plain *httptest.Server
	var flaky atomic.Int32
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := r.URL.Path[1:]; name {
		case "good.sha256", "altered.sha256", "redirected.sha256":
			fmt.Fprintf(w, "%s  kubelet\n", strings.ToUpper(sum))
		case "good", "unpublished", "portal":
			_, _ = io.WriteString(w, content)
		case "altered", "portal.sha256":
			_, _ = io.WriteString(w, "<html>Sign in to the guest network</html>")
		case "redirected":
			http.Redirect(w, r, plain.URL+"/good", http.StatusFound)
		case "flaky":
			// It is overloaded, then stalls halfway, and then sends only what is asked for.
			switch flaky.Add(1) {
			case 1:
				w.WriteHeader(http.StatusServiceUnavailable)
			case 2:
				_, _ = io.WriteString(w, content[:20])
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			default:
				if r.Header.Get("Range") == "bytes=20-" {
					http.ServeContent(w, r, name, time.Time{}, strings.NewReader(content))
				}
			}
		default:
			http.NotFound(w, r)
		}
	})
	plain = httptest.NewServer(handler)
	secure := httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	local := nodetest.New(t, nodetest.Files{"/image.tar": content})

	for name, tc := range map[string]struct {
		download join.Download
		want     string
	}{
		"HTTPS, with its publisher's checksum":   {download: join.Download{Source: secure.URL + "/good?signature=1"}},
		"HTTP, pinned":                           {download: join.Download{Source: plain.URL + "/good", SHA256: sum}},
		"a redirect to HTTP, pinned":             {download: join.Download{Source: secure.URL + "/redirected", SHA256: sum}},
		"a link that fails and stalls":           {download: join.Download{Source: plain.URL + "/flaky", SHA256: sum}},
		"an image archive on the machine":        {download: join.Download{Source: local.Path("/image.tar")}},
		"HTTP, not pinned":                       {join.Download{Source: plain.URL + "/good"}, "plain HTTP"},
		"a redirect to HTTP, not pinned":         {join.Download{Source: secure.URL + "/redirected"}, "redirects to plain HTTP"},
		"altered":                                {join.Download{Source: secure.URL + "/altered"}, "should have " + sum},
		"no checksum anywhere":                   {join.Download{Source: secure.URL + "/unpublished"}, "--checksums"},
		"a page in place of a checksum":          {join.Download{Source: secure.URL + "/portal"}, "holds no SHA-256"},
		"an archive on the machine, but altered": {join.Download{Source: local.Path("/image.tar"), SHA256: strings.Repeat("0", 64)}, "should have"},
		"a program on the machine, no checksum":  {join.Download{Source: local.Path("/image.tar"), Path: "kubelet"}, "is not on this machine"},
		"missing, behind a password":             {join.Download{Source: strings.Replace(plain.URL, "//", "//u:hunter2@", 1) + "/none?key=hunter2", SHA256: sum}, "404"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dest := filepath.Join(t.TempDir(), "file")
			err := fetcher{run: nodetest.Run(time.Minute), transport: secure.Client().Transport, stallTimeout: 3 * time.Second}.fetch(t.Context(), tc.download, dest)
			if got, _ := os.ReadFile(dest); tc.want == "" && (err != nil || string(got) != content) {
				t.Errorf("got %q, %v", got, err)
			}
			if text := fmt.Sprint(err); !strings.Contains(text, tc.want) || strings.Contains(text, "hunter2") || strings.Contains(text, "gave up") {
				t.Errorf("got %v, want %q at once", err, tc.want)
			}
		})
	}
}
