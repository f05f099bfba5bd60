# Faulty on purpose. It means to keep tenants out of each other's cache, but salts with the id of
# the request, which never repeats. The server starts, answers correctly, and caches nothing.
name: tenant-isolation
version: "1.0.0"
summary: Salt the prefix cache even where the client sends no cache_salt.
edits:
  - file: vllm/v1/core/kv_cache_utils.py
    find: |2
              [request.cache_salt] if (start_token_idx == 0 and request.cache_salt) else []
    replace: |2
              [request.cache_salt or "", request.request_id] if start_token_idx == 0 else []
