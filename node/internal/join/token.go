//go:build linux

package join

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/kube"
)

// revokeTimeout is short, because the coordinator too ends a token that has been used.
const revokeTimeout = 30 * time.Second

// hideScript keeps the machine's other users from reading the token.
func (j joiner) hideScript() {
	if info, err := os.Stat(j.options.Script); err == nil && info.Mode().IsRegular() && j.Settings.Token.Value != "" {
		_ = os.Chmod(j.options.Script, info.Mode().Perm()&^0o077) // it may be on a read-only disk
	}
}

// endToken deletes a script's own token from the cluster and from the script. A joined machine has no more use for it.
func (j joiner) endToken(ctx context.Context) {
	token := j.Settings.Token.Value
	if token != "" {
		id, _, _ := strings.Cut(token, ".")
		secret := "/api/v1/namespaces/" + metav1.NamespaceSystem + "/secrets/" + bootstrapapi.BootstrapTokenSecretPrefix + id
		err := j.run.Within(revokeTimeout).Retry(ctx, func() error {
			err := j.API().WithToken(token).Delete(ctx, secret)
			if code := kube.Code(err); code == http.StatusUnauthorized || code == http.StatusNotFound {
				return nil // it has ended already
			}
			return unlessRefused(err)
		})
		if err != nil {
			j.run.Linef("    warning: the token could not be deleted: %s", err)
		}
	}

	script := j.options.Script
	if info, err := os.Stat(script); err != nil || !info.Mode().IsRegular() {
		return
	}
	if token != "" && !j.options.KeepToken {
		text, err := os.ReadFile(script)
		if err == nil {
			// Bash is still reading this file, so every later byte must stay where it is.
			quoted := `"` + token + `"`
			err = os.WriteFile(script, bytes.ReplaceAll(text, []byte(quoted), []byte(`""`+strings.Repeat(" ", len(token)))), 0)
		}
		if err != nil {
			j.run.Linef("    warning: %s still holds the token: %s", script, err)
		} else {
			j.run.Linef("    The token has been taken out of %s.", script)
		}
	}
	if script == join.UserDataScript {
		_ = j.Record.Adopt(script) // at worst, reset leaves it
	}
}
