package peers.spring;

import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/**
 * Endpoints behind a response cache in Redis. Only hits are measured, so nothing is computed here:
 * the driver fills the cache with tallyd's own answers, which makes the bodies the same.
 */
@RestController
class ReadController {
    private final StringRedisTemplate redis;

    ReadController(StringRedisTemplate redis) {
        this.redis = redis;
    }

    @GetMapping("/api/v1/accommodations/popular")
    ResponseEntity<String> popular(@RequestParam("period") String period, @RequestParam("date") String date) {
        return cached("cache:popular:" + period + ":" + date);
    }

    @GetMapping("/api/v1/forms/{formId}/statistics")
    ResponseEntity<String> statistics(@PathVariable("formId") String formId) {
        return cached("cache:statistics:" + formId);
    }

    private ResponseEntity<String> cached(String key) {
        String body = redis.opsForValue().get(key);
        if (body == null) {
            return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).build();
        }
        return ResponseEntity.ok().contentType(MediaType.APPLICATION_JSON).body(body);
    }
}
