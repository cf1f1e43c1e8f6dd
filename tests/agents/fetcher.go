// Prints the answer to a GET of each URL, and reports a checkpoint to the hooks.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

func main() {
	for _, url := range os.Args[1:] {
		answer, err := http.Get(url)
		if err != nil {
			panic(err)
		}
		body, _ := io.ReadAll(answer.Body)
		fmt.Println(string(body))
	}
	note := strings.NewReader(`{"name": "fetched"}`)
	answer, err := http.Post("http://hooks.replay.invalid/v1/checkpoint", "application/json", note)
	if err != nil {
		panic(err)
	}
	fmt.Println(answer.StatusCode)
}
