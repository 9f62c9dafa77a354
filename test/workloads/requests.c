// usage: requests PORT N. Makes N HTTP requests on loopback, each on a connection of its own. Fails if one has no answer.
// cc: -static
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static const char request[] = "HEAD / HTTP/1.0\r\n\r\n";
  if (argc != 3) return 2;
  struct sockaddr_in address = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
  for (int left = atoi(argv[2]); left > 0; left--) {
    char answer[4096];
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) || write(fd, request, sizeof request - 1) < 0) return 1;
    if (read(fd, answer, sizeof answer) <= 0) return 1;
    while (read(fd, answer, sizeof answer) > 0) continue;
    close(fd);
  }
  return 0;
}
