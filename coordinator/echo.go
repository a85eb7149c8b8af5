package coordinator

import (
	"io"
	"net/http"
	"time"

	echo "github.com/mooring-dev/mooring/internal/probe"
)

const (
	echoRoute = http.MethodPost + " " + echo.EchoPath
	// echoTimeout frees the connections of a node whose large packets never arrive.
	echoTimeout = 10 * time.Second
)

// serveEcho sends the request's body back. Every replica serves it, as the probes' Service on another node.
func serveEcho(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(echoTimeout)) // fails only on a closed connection
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, echo.MaxEchoBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body) // the client notices a failure
}
