//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/record"
)

const (
	maxRedirects = 10
	// maxChecksumFile is far more than a checksum and a file name take.
	maxChecksumFile = 4 << 10
)

var publishedChecksum = regexp.MustCompile(`\b[0-9a-fA-F]{64}\b`)

// fetcher gets files and verifies them.
type fetcher struct {
	run       *progress.Run
	transport http.RoundTripper
	// stallTimeout ends a transfer that has received nothing for this long. One that is merely slow goes on.
	stallTimeout time.Duration
}

// fetch puts a verified file at dest. A file on the machine is linked, since an image archive may be large.
func (f fetcher) fetch(ctx context.Context, d join.Download, dest string) error {
	name := join.RedactURL(d.Source)
	f.run.Linef("    %s", name)
	if err := d.Verifiable(); err != nil {
		return err
	}
	want := d.SHA256
	// An image archive that the operator has put on the machine has not travelled, and needs no checksum.
	if isOwnArchive := d.IsLocal() && d.Path == ""; want == "" && !isOwnArchive {
		var err error
		if want, err = f.publishedChecksum(ctx, d, dest+".sha256"); err != nil {
			return fmt.Errorf("%w; list %s in --checksums, or publish its checksum there", err, name)
		}
	}
	if err := f.get(ctx, d.Source, dest, d.SHA256 == ""); err != nil {
		return err
	}
	file, err := os.Open(dest)
	if err != nil {
		return err
	}
	defer file.Close()
	got, err := record.SHA256(file)
	if err == nil && want != "" && got != want {
		return fmt.Errorf("%s has the checksum %s, and should have %s; nothing was installed from it", name, got, want)
	}
	return err
}

func (f fetcher) publishedChecksum(ctx context.Context, d join.Download, dest string) (string, error) {
	if err := f.get(ctx, d.ChecksumSource(), dest, true); err != nil {
		return "", err
	}
	file, err := os.Open(dest)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxChecksumFile))
	sum := publishedChecksum.Find(text)
	if err == nil && sum == nil {
		err = fmt.Errorf("%s holds no SHA-256", join.RedactURL(d.ChecksumSource()))
	}
	return strings.ToLower(string(sum)), err
}

// get retries a download until the run's deadline. With httpsOnly, it follows no redirect to plain HTTP.
func (f fetcher) get(ctx context.Context, source, dest string, httpsOnly bool) error {
	if (join.Download{Source: source}).IsLocal() {
		if _, err := os.Stat(source); err != nil {
			return fmt.Errorf("%s is not on this machine", source)
		}
		return os.Symlink(source, dest)
	}
	file, err := os.OpenFile(dest, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	client := &http.Client{Transport: f.transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if httpsOnly && next.URL.Scheme != "https" {
			return progress.Permanent(fmt.Errorf("it redirects to plain HTTP at %s, and no checksum is pinned", next.URL.Host))
		} else if len(via) >= maxRedirects {
			return progress.Permanent(errors.New("it redirects in a loop"))
		}
		return nil
	}}
	err = f.run.Retry(ctx, func() error {
		err := f.resume(ctx, client, source, file)
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			return withURL.Err // the URL may hold a credential
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("could not get %s: %w", join.RedactURL(source), err)
	}
	return nil
}

// resume asks for what the file still lacks, so that a link that drops every few minutes gets it in the end.
func (f fetcher) resume(ctx context.Context, client *http.Client, source string, file *os.File) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(f.stallTimeout, func() { cancel(fmt.Errorf("nothing arrived for %s", f.stallTimeout)) })
	defer stalled.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return progress.Permanent(err)
	}
	have, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// Asking for no encoding keeps Go from unpacking a .gz that the server labels as encoded.
	request.Header.Set("Accept-Encoding", "identity")
	if have > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", have))
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch code, answer := response.StatusCode, fmt.Errorf("the server answered %s", response.Status); {
	case code == http.StatusPartialContent:
	case code == http.StatusOK:
		if err := file.Truncate(0); err != nil {
			return err
		}
	case code == http.StatusRequestedRangeNotSatisfiable:
		return errors.Join(answer, file.Truncate(0))
	case code == http.StatusRequestTimeout, code >= http.StatusTooManyRequests:
		return answer
	default:
		return progress.Permanent(answer)
	}
	last := time.Now()
	_, err = io.Copy(writerFunc(func(data []byte) (int, error) {
		stalled.Reset(f.stallTimeout)
		// Time in which the file grows is not spent waiting. A server that starts again from the top gains none.
		if size, _ := file.Seek(0, io.SeekEnd); size >= have {
			f.run.Extend(time.Since(last))
		}
		last = time.Now()
		n, err := file.Write(data)
		return n, progress.Permanent(err)
	}), response.Body)
	return err
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }
