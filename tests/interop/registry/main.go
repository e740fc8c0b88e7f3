// Serves franz-go's srfake as a schema registry: registry ADDRESS USER:PASSWORD
package main

import (
	"encoding/base64"
	"log"
	"net/http"
	"os"

	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	credentials := base64.StdEncoding.EncodeToString([]byte(os.Args[2]))
	registry := srfake.NewRegistry(srfake.WithAuth("Basic " + credentials))
	log.Fatal(http.ListenAndServe(os.Args[1], registry.Handler()))
}
